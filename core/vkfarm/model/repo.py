"""A repository that the farm may fetch."""

import re
from urllib.parse import urlsplit

from vkfarm.errors import InputError
from vkfarm.model.record import Record

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_SCP_LIKE = re.compile(r"([\w.][\w.-]*@)?\w[\w.-]*:[^:@-][^@]*")
_GITHUB_NAME = re.compile(r"[\w-]{1,100}/(?!\.+$)[\w.-]{1,100}", re.ASCII)
_ACCOUNT = re.compile(r"[\w-]{1,100}(\[bot\])?", re.ASCII)
_SCHEMES = ("https", "http", "ssh", "git", "file")


class Repo(Record):
    name: str
    url: str
    main_branch: str = ""
    """The main branch is asked of the remote when it is not given."""
    suite: str = "vkfarm.toml"
    """The manifest's path in the repository."""
    manifest: str | None = None
    """The text of a manifest that is kept outside the repository."""
    github: str = ""
    """The repository's OWNER/NAME on GitHub, where the URL does not tell."""
    poll: bool = False
    """Whether to run the main branch's new commits even if the repository is not on GitHub."""
    trusted: tuple[str, ...] = ()
    """The GitHub accounts whose pull requests need no approval."""


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a repository: use up to 100 letters, digits, '.', '_' and '-'")


def check_url(url: str) -> None:
    """Refuse a URL that holds a secret or that git would take for an option or a command. Never quote it."""
    if not url.isprintable():
        raise InputError("the URL holds a control character")
    if url.startswith("/") or ("://" not in url and _SCP_LIKE.fullmatch(url)):
        return
    try:
        parts = urlsplit(url)
    except ValueError:
        raise InputError("the URL cannot be read") from None
    if parts.scheme not in _SCHEMES or parts.netloc.startswith("-") or "://" not in url:
        raise InputError(f"the URL must be an absolute path, USER@HOST:PATH, or of the kind {', '.join(_SCHEMES)}")
    if parts.password is not None or parts.query or (parts.username and parts.scheme != "ssh"):
        raise InputError(
            "the URL holds a password or token, which would be stored and shown: "
            "leave it out, and give the coordinator an SSH key, a git credential helper or VKFARM_GITHUB_TOKEN"
        )


def check_accounts(repo: Repo) -> None:
    if repo.github and not _GITHUB_NAME.fullmatch(repo.github):
        raise InputError("--github takes OWNER/NAME, such as example/kernels")
    for account in repo.trusted:
        if not _ACCOUNT.fullmatch(account):
            raise InputError(f"{account!r} is not the name of a GitHub account")


def github_name(repo: Repo, host: str) -> str | None:
    """Return the repository's OWNER/NAME, if it is on the GitHub that is served from this host."""
    if repo.github:
        return repo.github
    parts = urlsplit(repo.url if "://" in repo.url else f"ssh://{repo.url.replace(':', '/', 1)}")
    name = parts.path.strip("/").removesuffix(".git")
    return name if parts.hostname in (host, f"www.{host}", f"ssh.{host}") and _GITHUB_NAME.fullmatch(name) else None
