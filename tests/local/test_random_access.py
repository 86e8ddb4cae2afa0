"""Whatever is moved, wiped and restored in whatever order, no dead key works, none is lost, and limits hold."""

import pytest

from harness import access_lab, random_steps


def test_access_is_as_its_owner_left_it_after_every_step(tmp_path):
    with access_lab.access_lab(tmp_path) as lab:
        random_steps.walk(lab, seed=1, count=15, steps=access_lab.STEPS)

        # Each check can fail.
        lab.people["new"] = person = access_lab.Person(lab.run("key add new", lab.gateway).strip())
        for limit, value in {"host": "a", "requests": 1, "admin": True, "key": "wrong"}.items():
            with pytest.MonkeyPatch.context() as patch, pytest.raises(AssertionError, match="new "):
                patch.setattr(person, limit, value)
                lab.check_people()
        lab.dead.append(person.key)
        lab.dead_api_keys["a"] |= lab.api_keys["a"]
        lab.api_keys["b"].add("wrong")
        for check, broken in (
            (lab.check_people, "works"),
            (lambda: lab.check_servers("a"), "opens"),
            (lambda: lab.check_servers("b"), "refused"),
        ):
            with pytest.raises(AssertionError, match=broken):
                check()


def test_there_and_back_again_through_a_rename_a_rollback_and_two_backups(tmp_path):
    """Steps that once undid a change, in a fixed order."""

    def add(name, **limits):
        flags = "--models a-0 --admin" if limits else ""
        lab.people[name] = access_lab.Person(lab.run(f"key add {name} {flags}", "a").strip(), **limits)

    def move_to(number):
        lab.project.hosts["a"]["rig_root"] = tmp_path / f"a-root-{number}"
        lab.deploy("a")

    with access_lab.access_lab(tmp_path) as lab:
        add("ann", host="a", admin=True)
        add("bob")
        lab.run(f"backup {tmp_path}/old.backup", "a")
        move_to(1)
        lab.run("key revoke bob", "a")
        lab.dead.append(lab.people.pop("bob").key)
        lab.run("key limit ann --no-admin", "a")
        lab.people["ann"].admin = False
        lab.run("key replace --direct", "a")
        lab.replaced_api_keys("a")
        add("cy")
        move_to(0)
        lab.check()

        entry = lab.entry("a")
        lab.dead_api_keys["a"].add(entry["env"]["LLAMA_API_KEY"])
        entry["env"]["LLAMA_API_KEY"] = "another"
        lab.project.hosts["a"]["rig_services"] = {"renamed": entry}
        lab.deploy("a")
        lab.run("rollback --to 1 --service renamed", "a")
        assert "changed=0" in lab.run("deploy", "a")
        lab.check()

        lab.run(f"backup {tmp_path}/new.backup", "a")
        api_keys = lab.api_keys["a"]
        lab.wipe("a")
        (lab.project.root / "llamarig.lock").unlink()  # so that only the newer backup knows better
        lab.deploy()
        lab.run(f"restore {tmp_path}/old.backup", "a")
        assert "revoke the key of bob" in lab.run(f"restore {tmp_path}/new.backup", "a")
        lab.api_keys["a"] |= api_keys
        for person in lab.people.values():
            person.is_lost = False
        lab.check()
