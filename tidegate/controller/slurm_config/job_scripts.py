"""Our PrologSlurmctld and EpilogSlurmctld. Each lingers for as long as the agent asks, because Slurm acts when it ends.

slurmctld runs both for every job, so they are shell, and start no program for a job on the site's own nodes.
"""

import shlex
from pathlib import Path

from tidegate.controller.disk.generated import MARK

# In the state folder.
STARTS = "starts"  # has a FIFO named JOB.PID.SINCE for each prolog that waits
BELL = "bell"  # the agent's own FIFO there
REQUEUES = "requeues"  # its first line has the jobs whose epilogs are to wait

_LONGEST_EPILOG = 120

# `dd` fails at once if no agent reads the bell. Each line from the agent says how many seconds to wait for the next.
_WAITS = f"""
prolog() {{
  local name nodes=$SLURM_JOB_NODELIST lease=2
  printf -v name '%s.%s.%(%s)T' "$SLURM_JOB_ID" $$ -2
  ((${{#nodes}} < 400)) || nodes=
  mkfifo -m 600 "$state/{STARTS}/$name" || return
  if echo "$name $nodes" | dd of="$state/{STARTS}/{BELL}" oflag=nonblock conv=nocreat,notrunc status=none; then
    while read -r -t "$lease" lease && [ "$lease" != 0 ]; do :; done
  fi <>"$state/{STARTS}/$name"
  rm -f "$state/{STARTS}/$name"
}}

epilog() {{
  local ids until=$((SECONDS + {_LONGEST_EPILOG}))
  while read -r ids <"$state/{REQUEUES}" && [[ " $ids " == *" $SLURM_JOB_ID "* ]] && ((SECONDS < until)); do
    sleep 0.5
  done
}}
"""

# Up to 23.11 our line replaces the site's. Later releases run both at once, and go on when the first of them ends.
_BESIDE_THE_SITES = """
version=$("/proc/$PPID/exe" -V 2>/dev/null || slurmctld -V 2>/dev/null)
if [[ ${version##* } < 24.05 ]]; then
  [ -x "$theirs" ] || { linger; exit 0; }
  is_ours || exec env -u PWD -u SHLVL -u _ "$theirs"
  env -u PWD -u SHLVL -u _ "$theirs" && linger
  exit
fi
linger
((SECONDS > 1)) || sleep 1  # for theirs to have begun
others=()
for pid in $(cat /proc/$PPID/task/*/children); do ((pid == $$)) || others+=("/proc/$pid/environ"); done
for key in SLURM_JOB_ID SLURM_SCRIPT_CONTEXT; do
  others=($(grep -lsxzF "$key=${!key}" /dev/null "${others[@]}"))
done
for each in "${others[@]}"; do
  while [ -e "$each" ]; do sleep 0.2; done
done
"""


def waits(state_dir: Path) -> str:
    """Read by both scripts. It is a file of its own, since only the installer knows the state folder."""
    return f"{MARK}\nstate={shlex.quote(str(state_dir))}\n{_WAITS}"


def script(kind: str, cluster: str, waits_path: Path, theirs: str, slurm_bin: str | None) -> str:
    """`kind` is prolog or epilog, and `theirs` is the site's own program, if it has one."""
    path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    lines = [
        "#!/bin/bash",
        MARK,
        f"PATH={shlex.quote(f'{slurm_bin}/../sbin:{path}' if slurm_bin else path)}",
        f"is_ours() {{ [[ ,$SLURM_JOB_NODELIST == *,{cluster}-* ]]; }}",
        f"linger() {{ is_ours && . {shlex.quote(str(waits_path))} && {kind}; true; }} 2>/dev/null",
        f"theirs={shlex.quote(theirs)}{_BESIDE_THE_SITES}exit 0" if theirs else "linger",
    ]
    return "\n".join([*lines, ""])
