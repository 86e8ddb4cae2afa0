"""Decrypts values and files of Ansible's vault, with `ansible-vault` and Ansible's own password settings."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llamarig.common import files
from llamarig.common.errors import InputError
from llamarig.config import invocation, yamlfile
from llamarig.config.ansible import vault_passwords
from llamarig.config.ansible.settings import Settings
from llamarig.config.ansible.vault_passwords import VaultPasswords
from llamarig.config.yamlfile import Encrypted, Secrecy

PROGRAM = "ansible-vault"
TIMEOUT_SECONDS = 120  # a password script may wait for a password manager to be unlocked
HOW_TO_GIVE_A_PASSWORD = (
    "Set vault_password_file in ansible.cfg, or ANSIBLE_VAULT_PASSWORD_FILE, or run this on a terminal."
)

_decrypt_lock = threading.Lock()  # the hosts' threads ask for their passwords at the same time


class VaultError(InputError):
    """The vault cannot be decrypted here."""


class Vault:
    def __init__(self, root: Path, settings: Settings) -> None:
        self._root = root
        self._settings = settings
        self._invocation = invocation.current()

    def variables_in(self, file: Encrypted, required: bool = False) -> dict[str, Encrypted] | None:
        """Returns the variables of an encrypted file, each still encrypted until it is used.

        If the file cannot be decrypted, this returns None, or raises if `required` is set.
        """
        # Decrypting a file takes a third of a second, so its variables' names are cached. Its values never are.
        index = files.cache_folder() / "vaults" / hashlib.sha256(file.text.encode()).hexdigest()
        try:
            lines: dict[str, int] = json.loads(files.read(index))
        except ValueError:
            if not (required or self._has_a_password()):
                return None
            try:
                lines = {str(key): int(yamlfile.where(key).rpartition(":")[2]) for key in self._variables(file)}
            except VaultError:
                if required:
                    raise
                return None
            with contextlib.suppress(OSError):
                files.write_atomic(index, json.dumps(lines))
        return {
            yamlfile.text_at(name, f"{file.where}:{line}"): Encrypted(file.text, file.where, variable=name)
            for name, line in lines.items()
        }

    def open(self, encrypted: Encrypted) -> Any:
        """Decrypts a single value, or one variable of an encrypted file."""
        if encrypted.variable:
            return self._variables(encrypted)[encrypted.variable]
        text = yamlfile.text_at(self.decrypted(encrypted), encrypted.where)
        return text.changed(is_literal=True, secrecy=Secrecy.SECRET)

    def decrypted(self, encrypted: Encrypted) -> str:
        """Returns the plain text. Results and failures are cached for the invocation."""
        cache = self._invocation.decrypted
        with _decrypt_lock:
            if encrypted.text not in cache:
                try:
                    cache[encrypted.text] = self._run_ansible_vault(encrypted)
                except VaultError as error:
                    cache[encrypted.text] = error
        if isinstance(result := cache[encrypted.text], InputError):
            raise result
        return result

    def _variables(self, file: Encrypted) -> dict[str, Any]:
        text = self.decrypted(file)
        try:
            tree = yamlfile.parse(text, file.where, is_shared=True)
        except InputError as error:  # it may quote what the file holds
            place = error.cause.partition(": ")[0]
            raise InputError(f"{place}: this is not valid YAML.", f"Run `{PROGRAM} edit {file.where}`.") from None
        return yamlfile.set_attributes(tree, secrecy=Secrecy.SECRET) if isinstance(tree, dict) else {}

    def _run_ansible_vault(self, encrypted: Encrypted) -> str:
        program = shutil.which(PROGRAM) or shutil.which(PROGRAM, path=os.path.dirname(sys.executable))
        if not program:
            cause = f"{encrypted.where} is encrypted, and there is no `{PROGRAM}` here."
            raise VaultError(cause, "Install ansible-core.")
        passwords = self._passwords
        typed_password = self._invocation.vault_password if passwords.prompts or not passwords.are_stored else ""
        if not (passwords.are_stored or typed_password):
            cause = f"{encrypted.where} is encrypted, and no vault password is at hand."
            raise VaultError(cause, HOW_TO_GIVE_A_PASSWORD)
        try:
            with _pipe_holding(typed_password) as pipe:
                process = subprocess.run(
                    [program, "decrypt", "--output", "-", "-"],
                    input=encrypted.text.encode(),
                    capture_output=True,
                    cwd=self._root,
                    env=os.environ | passwords.environment(f"/dev/fd/{pipe}" if typed_password else ""),
                    pass_fds=[pipe],
                    timeout=TIMEOUT_SECONDS,
                )
        except subprocess.TimeoutExpired:
            cause = f"`{PROGRAM}` gave no answer for {encrypted.where} in {TIMEOUT_SECONDS} s."
            raise VaultError(cause, "Check the script that gives it the password.") from None
        if process.returncode:
            errors = "\n".join(line for line in process.stderr.decode(errors="replace").splitlines() if "ERROR" in line)
            raise VaultError(f"`{PROGRAM}` cannot open {encrypted.where}.", "Check the vault's password.", errors)
        return process.stdout.decode(errors="replace")

    @functools.cached_property
    def _passwords(self) -> VaultPasswords:
        return vault_passwords.from_settings(self._settings, self._root)

    def _has_a_password(self) -> bool:
        with contextlib.suppress(InputError):  # a broken ansible.cfg matters only once the vault is needed
            return self._passwords.are_stored or self._passwords.prompts
        return False


@contextlib.contextmanager
def _pipe_holding(password: str) -> Iterator[int]:
    """Yields a pipe from which the password can be read, so that it is in no file, environment or command line."""
    reader, writer = os.pipe()
    try:
        with open(writer, "w", encoding="utf-8") as pipe:
            pipe.write(password)
        yield reader
    finally:
        os.close(reader)
