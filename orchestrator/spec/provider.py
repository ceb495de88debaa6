"""The `provider` section: the scheduler that allocates a topology's nodes."""

import re
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from orchestrator.secrets import secrets_in
from orchestrator.spec.model import LocalPath, Model
from orchestrator.spec.scalars import (
    Duration,
    Lower,
    Plain,
    Text,
    destination,
    interpret,
    matching,
    parse_duration,
    within_command_limit,
)

_Word = Annotated[str, AfterValidator(matching(r"\w[\w.,@:/+-]*", "is not a name. Write it without spaces or quotes"))]
_Namespace = Annotated[
    str,
    AfterValidator(matching(r"[a-z0-9][a-z0-9-]{0,62}", "is not a namespace. Use small letters, digits and dashes")),
]
_Quantity = Annotated[
    str, AfterValidator(matching(r"[0-9]+(\.[0-9]+)?([mkMGTP]|[KMGTP]i)?", "is not an amount. Write it like 8 or 64Gi"))
]

# These decide how a job is found, what it runs, when it ends and what Slurm stores of the user's environment.
_OUR_OPTIONS = {
    "--job-name -J --comment": "identifies the job",
    "--output -o --error -e --chdir -D": "keeps the job's logs with its nodes",
    "--nodes -N": "comes from `nodes`",
    "--time -t": "comes from `time`",
    "--export --export-file --get-user-env": "keeps your environment out of Slurm's records",
    "--wrap --array -a --wait -W --requeue --test-only --clusters -M": "would not leave one job that we can follow",
}
_TEXT_ONLY = re.compile(
    r"labels|matchLabels|annotations|nodeSelector|volumeAttributes|values?|args|command|key|name|\w+Name|subPath"
)


def _slurm_time(value: Any) -> float:
    """Read a duration, or Slurm's own `[DAYS-]HOURS:MINUTES:SECONDS`."""
    if found := re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,4}):([0-9]{2}):([0-9]{2})", str(value)):
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return parse_duration(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    if isinstance(value, str) and value.isdecimal():
        raise ValueError(f"`{value}` has no unit, and Slurm would read minutes. Write it like {value}m or 2h")
    return parse_duration(value)


def _options(value: Any) -> Any:
    """Read options from a list, or from text as on a command line."""
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("this is not a list of options. Write it like [--exclusive, --qos=high]")
    pasted = [item for item in items if item is value or re.match(r"-[\w-]+ ", item)]
    words = [word for item in items for word in (_split(item) if item in pasted else [item])]
    if words and not words[0].startswith("-"):
        raise ValueError(f"`{words[0]}` is not an option. Write it like [--exclusive, --qos=high]")
    for word in words:
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        for names, reason in _OUR_OPTIONS.items():
            # sbatch also takes the start of a long option's name.
            if name.strip("-") and any(ours.startswith(name) for ours in names.split()):
                raise ValueError(f"{name} is left to orchestrator, since it {reason}. Remove it")
    return tuple(words)


def _split(line: str) -> list[str]:
    line = within_command_limit(line)
    try:
        return shlex.split(line)
    except ValueError:
        raise ValueError("a quote is not closed, or the text ends in a backslash. Write it as for a shell") from None


def _typed(value: Any, as_text: bool = False) -> Any:
    """Type a manifest's scalars. Where Kubernetes takes only text, `1` and `true` stay text."""
    if isinstance(value, dict):
        return {key: _typed(item, as_text or bool(_TEXT_ONLY.fullmatch(key))) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item, as_text) for item in value]
    if as_text and value is not None:
        return str(value)
    if isinstance(value, Plain) and re.fullmatch(r"0[0-7]{3}", value):  # A file's mode, which kubectl reads as octal.
        return int(value, 8)
    return interpret(value, in_json=True)


def _mappings(holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = holder.get(key) or []
    if not isinstance(items, list) or not all(isinstance(one, dict) for one in items):
        raise ValueError(f"`{key}` is not a list of mappings. Write it as in a pod's manifest")
    return items


def _pod_patch(patch: dict[str, Any]) -> dict[str, Any]:
    """Return a patch of the pod's template. Keys beside `metadata` and `spec` belong to the spec."""
    patch = _typed(patch)
    for key in ("metadata", "spec"):
        if not isinstance(patch.get(key) or {}, dict):
            raise ValueError(f"`{key}` is not a mapping. Write it as in a pod's manifest")
    loose = {key: value for key, value in patch.items() if key not in ("metadata", "spec", "apiVersion", "kind")}
    whole = {"metadata": patch.get("metadata") or {}, "spec": loose | (patch.get("spec") or {})}
    containers = _mappings(whole["spec"], "containers") + _mappings(whole["spec"], "initContainers")
    variables = [one for container in containers for one in _mappings(container, "env")]
    if secrets_in([{str(one.get("name")): one.get("value")} for one in variables]):
        raise ValueError("a secret would be stored in the pod's spec. Name it in the playbook's `secrets` instead")
    return {key: value for key, value in whole.items() if value}


_InSeconds = PlainSerializer(lambda seconds: f"{seconds:.3f}".rstrip("0").rstrip(".") + "s")


class Slurm(Model):
    login: Annotated[str, AfterValidator(destination)] | None = Field(
        default=None, description="The login node. Without it, this machine is one."
    )
    partition: _Word | None = None
    account: _Word | None = None
    time: Annotated[float, BeforeValidator(_slurm_time), _InSeconds] | None = None
    container: Annotated[Literal["apptainer", "pyxis"], Lower] | None = None
    sbatch: Annotated[tuple[Text, ...], BeforeValidator(_options)] = ()
    queue_timeout: Duration = 3600.0


class Kubernetes(Model):
    kubeconfig: LocalPath | None = None
    context: Text | None = None
    namespace: _Namespace | None = None
    resources: dict[Text, _Quantity] = Field(
        default_factory=dict, description="What each pod needs beside its GPUs, such as cpu, memory and rdma/ib."
    )
    shm: _Quantity = "64Gi"
    pod: Annotated[dict[str, Any], AfterValidator(_pod_patch)] = Field(default_factory=dict)
    time: Annotated[Duration, _InSeconds] | None = None
    queue_timeout: Duration = 3600.0
    partial_timeout: Duration = Field(
        default=30.0, description="How long some pods may hold their GPUs while others find no node."
    )


class Provider(Model):
    slurm: Slurm | None = None
    kubernetes: Kubernetes | None = None

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {data.lower(): {}}
        return {key: value or {} for key, value in data.items()} if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _one(self) -> Self:
        if bool(self.slurm) == bool(self.kubernetes):
            raise ValueError("one scheduler is needed. Write either `slurm` or `kubernetes`")
        return self

    @property
    def name(self) -> str:
        return "slurm" if self.slurm else "kubernetes"

    @property
    def settings(self) -> Slurm | Kubernetes:
        chosen = self.slurm or self.kubernetes
        assert chosen
        return chosen

    @property
    def has_containers(self) -> bool:
        return not self.slurm or bool(self.slurm.container)

    def overlaid(self, other: "Provider") -> "Provider":
        """Return these settings with those that `other`, which names the same scheduler, has written on top."""
        written = {key: getattr(other.settings, key) for key in other.settings.model_fields_set}
        if self.kubernetes and other.kubernetes:  # An axis over memory must not drop the RDMA devices.
            written["resources"] = self.kubernetes.resources | other.kubernetes.resources
        return self.model_copy(update={self.name: self.settings.model_copy(update=written)})

    def shape(self) -> dict[str, object]:
        """Return what can change a result. A run may be resumed from another login, or with more time."""
        free = {"login", "account", "kubeconfig", "time", "queue_timeout", "partial_timeout"}
        return {self.name: self.settings.model_dump(mode="json", exclude_defaults=True, exclude=free)}
