"""Finds the vault's passwords in Ansible's settings."""

from pathlib import Path
from typing import NamedTuple

from llamarig.config.ansible.settings import Setting, Settings

PROMPTS = ("prompt", "prompt_ask_vault_pass")


class VaultPasswords(NamedTuple):
    settings_file: Path | None
    file: Path | None  # a password file, or a script that prints the password
    identities: list[str]  # LABEL@FILE
    prompts: bool  # the settings ask for a password prompt

    @property
    def are_stored(self) -> bool:
        return bool(self.file or self.identities)

    def environment(self, typed_path: str) -> dict[str, str]:
        """Returns the environment for `ansible-vault`, which runs once for each value and so must never prompt.

        `typed_path` is where it can read the password that the user typed, if any.
        """
        env = {"ANSIBLE_ASK_VAULT_PASS": "false"}
        if self.settings_file:
            env["ANSIBLE_CONFIG"] = str(self.settings_file)
        if self.file:
            env["ANSIBLE_VAULT_PASSWORD_FILE"] = str(self.file)
        if self.identities or typed_path or self.prompts:
            identities = [*self.identities, typed_path] if typed_path else self.identities
            env["ANSIBLE_VAULT_IDENTITY_LIST"] = ",".join(identities) or str(self.file)
        return env


def from_settings(settings: Settings, root: Path) -> VaultPasswords:
    """Returns the configured password sources, without the files that do not exist.

    A repository names the same files for everyone who checks it out, and not everyone has them all.
    """
    file_setting = settings.get("defaults", "vault_password_file", "ANSIBLE_VAULT_PASSWORD_FILE")
    file = file_setting.path(file_setting.text) if file_setting else None
    ask = settings.get("defaults", "ask_vault_pass", "ANSIBLE_ASK_VAULT_PASS")
    asks = bool(ask and ask.text.lower() in ("true", "yes", "on", "1"))
    identity_list = settings.get("defaults", "vault_identity_list", "ANSIBLE_VAULT_IDENTITY_LIST")
    identities = []
    for identity in identity_list.items if identity_list else ():
        label, _, source = identity.partition("@") if "@" in identity else ("default", "", identity)
        path = Setting(source, "", root).path(source)
        if source in PROMPTS:
            asks = True
        elif path.exists():
            identities.append(f"{label}@{path}")
    return VaultPasswords(settings.file, file if file and file.exists() else None, identities, asks)
