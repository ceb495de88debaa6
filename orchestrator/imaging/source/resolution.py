"""From an image's `ref` or `source`, `prs` and `patches` to one git tree."""

from orchestrator.errors import InputError
from orchestrator.imaging.source.checkout import Checkout
from orchestrator.imaging.source.mirror import Mirror, Say
from orchestrator.imaging.source.patch import Patch, read_patches
from orchestrator.imaging.source.patching import apply_patch
from orchestrator.imaging.source.pulls import apply_pull, fetch_pulls
from orchestrator.imaging.source.remote import Remote
from orchestrator.imaging.source.tree import Source
from orchestrator.spec.image import Image


def resolve(image: Image, say: Say) -> Source:
    patches = read_patches(image.patches)  # First, so that a malformed one costs no fetch.
    checkout = Checkout(image.source, say) if image.source else None
    mirror = checkout.mirror if checkout else Mirror(say)
    remote = Remote(mirror, image.repo)
    if checkout:
        commit, tree = checkout.snapshot()
    elif image.ref:
        commit = remote.commit(image.ref)
        tree = mirror.tree_of(commit)
    else:
        raise InputError("image: it names no source code. Add `ref` or `source`.")
    dirty = tree != mirror.tree_of(commit)
    pulls = fetch_pulls(remote, image.prs)
    for pull in pulls:
        tree = apply_pull(mirror, pull, commit, tree)
    for patch in patches:
        tree = _patched(mirror, tree, patch, image.ref or commit[:9])
    lock = {
        "repo": remote.url if pulls or not checkout else None,
        "ref": image.ref,
        "source": image.source,
        "commit": commit,
        "dirty": dirty,
        "prs": [pull.lock for pull in pulls],
        "patches": [patch.lock for patch in patches],
        "tree": tree,
    }
    return Source(tree, commit, lock, remote, checkout)


def _patched(mirror: Mirror, tree: str, patch: Patch, onto: str) -> str:
    entries = mirror.entries(tree)
    before = dict(mirror.files({path: entries[path] for path in patch.paths if path in entries}))
    after = apply_patch(patch, before, onto)
    result = mirror.edit(tree, after)
    # git lets a file silently replace a folder of the same name, and the other way round.
    expected = (entries.keys() - after.keys()) | {path for path, file in after.items() if file}
    if lost := expected - mirror.entries(result).keys():
        raise InputError(f"{patch.name}: a path that it adds collides with {min(lost)}. Rebase it onto {onto}.")
    return result
