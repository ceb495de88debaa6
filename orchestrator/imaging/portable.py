"""An `image` as another machine can build it: commits in place of branches, and local changes as patches."""

import re
from dataclasses import dataclass, field

from pydantic import JsonValue

from orchestrator.imaging.changes import Code
from orchestrator.plan.images import engine_of
from orchestrator.spec.image import Image

_LOCAL_KEYS = ("source", "built_from", "python", "patches")


@dataclass
class PortableImage:
    data: dict[str, JsonValue] = field(default_factory=dict)
    patches: dict[str, bytes] = field(default_factory=dict)
    """By the names that `data` gives them."""
    notes: list[str] = field(default_factory=list)


def portable_image(image: Image | None, code: Code, packages: dict[str, str]) -> PortableImage:
    if image is None:
        return PortableImage()
    data = image.model_dump(mode="json", exclude_defaults=True, exclude=set(_LOCAL_KEYS))
    notes, diffs, upstream = [], [], engine_of(image).source
    if source := code.source:
        diffs = [source.diff(image.built_from)]
        data = {key: value for key, value in data.items() if key not in ("ref", "prs", "repo")}
        if not image.built_from:
            repo = source.lock["repo"] or upstream.repository
            data |= {"ref": source.commit} | ({} if repo == upstream.repository else {"repo": repo})
            if image.source:
                notes.append(f"The source was a local checkout. Its commit {source.commit[:12]} must be in `repo`.")
    elif code.edits.changes:
        diffs = list(code.edits.changes.patches)
    if image.python:
        version = packages.get(upstream.package, "").partition("+")[0]
        data |= {"version": version} if version else {}
        notes.append("The run used an environment of its own. `lock.json` lists its packages.")
    # What comes before the first file names the author.
    diffs = [diff[found.start() :] if (found := re.search(rb"(?m)^(diff |--- )", diff)) else diff for diff in diffs]
    patches = {f"patches/{number}.patch": diff for number, diff in enumerate(filter(None, diffs), 1)}
    return PortableImage(data | ({"patches": list(patches)} if patches and data else {}), patches, notes)
