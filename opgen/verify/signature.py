"""The `signature` check: each port's `author` against the author of the commit that added it."""

from collections.abc import Sequence
from pathlib import Path

from opgen.backends.package import Package, Port
from opgen.naming import backend_file
from opgen.spec.author import Author
from opgen.spec.document import text_of
from opgen.translation import Phrase
from opgen.verify.results import Check, Status
from opgen.workspace.git import git, is_repository
from opgen.workspace.workspace import Workspace, yaml_files


def check_signature(workspace: Workspace, package: Package, ports: Sequence[Port]) -> Check:
    spec = yaml_files(workspace.specs)[package.name]
    findings: dict[Status, list[str]] = {"fail": [], "not-run": [], "pass": []}
    for port in ports:
        if author := port.platform.entry.author:
            backend = workspace.package_folder(package.name) / backend_file(port.name)
            status, text = _judge(author, spec, backend)
            findings[status].append(Phrase("{label}: {text}", label=port.name, text=text))
    status = next((status for status, texts in findings.items() if texts), "not-run")
    parts = findings[status]
    if unsigned := [port.name for port in ports if not port.platform.entry.author]:
        parts.append(Phrase("the spec names no `author` for {platforms}", platforms=", ".join(unsigned)))
    return Check(package.name, None, "signature", status, "static", Phrase.joined("; ", parts))


def _judge(author: Author, spec: Path, backend: Path) -> tuple[Status, str]:
    if not {f"# {line}" for line in author.lines} <= set(text_of(backend).splitlines()):
        return "fail", Phrase("kernel/{name} does not carry the signature; run `opgen generate`", name=backend.name)
    folder = spec.parent
    if not is_repository(folder):
        return "not-run", Phrase("there is no git repository to hold the signature against")
    if author.text not in (git(folder, "show", f"HEAD:./{spec.name}") or ""):
        return "not-run", Phrase("the signature is not committed yet")
    fields = "--format=%h%n%ae%n%aE%n%P"
    found = git(folder, "log", "--no-show-signature", "--follow", fields, f"-S{author.text}", "-1", "--", spec.name)
    if not found:
        return "not-run", Phrase("only a merge added the signature")
    commit, written, mapped, *parents = found.splitlines()
    if not parents and git(folder, "rev-parse", "--is-shallow-repository") == "true":
        return "not-run", Phrase("this shallow clone lacks the commit that added it; run `git fetch --unshallow`")
    if author.email.lower() in (written.lower(), mapped.lower()):
        return "pass", Phrase("signed by {email}, the author of {commit}", email=author.email, commit=commit)
    return "fail", Phrase(
        "signed by {email}, but {other} added that in {commit}", email=author.email, other=written, commit=commit
    )
