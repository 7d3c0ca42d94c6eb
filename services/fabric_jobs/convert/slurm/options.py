"""The options of sbatch and srun, which getopt_long reads: `-N2`, `-N 2`, `--nodes=2`, `--nodes 2`."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from fabric_jobs.convert.notes import Place

Word = tuple[str, Place]

_TAKES_A_VALUE = """
    account acctg-freq array batch bb bbf begin chdir cluster cluster-constraint clusters comment constraint
    container container-id container-image container-mounts container-name container-workdir core-spec
    cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot dependency
    distribution error exclude export export-file extra extra-node-info gid gpu-bind gpu-freq gpus
    gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input job-name
    kill-on-invalid-dep licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus
    network nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node
    ntasks-per-socket open-mode output partition prefer priority profile qos reservation
    segment signal sockets-per-node switches tasks-per-node thread-spec
    threads-per-core time time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap
"""
_STANDS_ALONE = """
    contiguous exact exclusive get-user-env hold ignore-pbs kill-on-bad-exit label nice no-kill no-requeue
    overcommit overlap oversubscribe parsable propagate pty quiet reboot requeue spread-job test-only
    unbuffered use-min-nodes verbose wait
"""
_LETTERS = """
    A=account a=array B=extra-node-info b=begin C=constraint c=cpus-per-task D=chdir d=dependency e=error
    F=nodefile G=gpus H=hold i=input J=job-name K=kill-on-bad-exit k=no-kill L=licenses l=label M=clusters
    m=distribution N=nodes n=ntasks O=overcommit o=output p=partition Q=quiet q=qos r=relative S=core-spec
    s=oversubscribe t=time u=unbuffered v=verbose W=wait w=nodelist x=exclude
"""
_VALUED, _FLAGS = frozenset(_TAKES_A_VALUE.split()), frozenset(_STANDS_ALONE.split())
_BY_LETTER = dict(pair.split("=") for pair in _LETTERS.split())
_ALIASES = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters"}


@dataclass(frozen=True)
class Option:
    name: str
    value: str
    place: Place

    @property
    def is_known(self) -> bool:
        """A site's plugins add options of their own."""
        return self.name in _VALUED or self.name in _FLAGS


def take_options(words: deque[Word], also_valued: frozenset[str] = frozenset()) -> Iterator[Option]:
    """Remove options from the front, up to the first word that is none. srun has some of its own."""
    while words and words[0][0].startswith("-") and words[0][0].strip("-"):
        word, place = words.popleft()
        if word.startswith("--"):
            written, equals, value = word[2:].partition("=")
            name, is_given = _full_name(written), bool(equals)
        else:
            name, value = _BY_LETTER.get(word[1], word[1]), word[2:]
            is_given = bool(value)
            if value[:1].isalpha() and name in _FLAGS - also_valued - {"no-kill"}:
                words.appendleft((f"-{value}", place))
                value = ""
        if not is_given and name in _VALUED | also_valued:
            if not words:
                place.about(word).refuse("needs a value")
            value = words.popleft()[0]
        name = _ALIASES.get(name, name)
        yield Option(name, value, place.about(f"--{name}={value}" if value else f"--{name}"))


def _full_name(written: str) -> str:
    """An abbreviation counts if only one option starts so."""
    candidates = [name for name in _VALUED | _FLAGS if name.startswith(written)]
    return candidates[0] if len(candidates) == 1 else written
