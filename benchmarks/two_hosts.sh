#!/usr/bin/env bash
# Runs an MPI job on two hosts made of network namespaces, joined by one link.
#
#   benchmarks/two_hosts.sh RATE RANKS_PER_HOST COMMAND...
#   benchmarks/two_hosts.sh 100mbit 2 python benchmarks/run.py
#
# RATE limits each direction, in tc's units, or is `none`; or it is a delay such as `1ms`. The
# first half of the ranks is on the first host.
# Needs root and iproute2, and uses the mpiexec of the active virtual environment, MPICH's
# or Open MPI's. The last line on stderr counts the bytes that each host sent over the link.
set -euo pipefail

refuse() {
    echo "two_hosts.sh: $*" >&2
    exit 2
}

[[ $# -ge 3 && $2 =~ ^[1-9][0-9]*$ ]] || refuse "expected RATE RANKS_PER_HOST COMMAND..."
rate=$1 ranks_per_host=$2
shift 2
((EUID == 0)) || refuse "only root can make network namespaces"
PATH=${VIRTUAL_ENV:+$VIRTUAL_ENV/bin:}$PATH:/usr/sbin:/sbin
for tool in ip tc unshare mpiexec; do
    command -v $tool >/dev/null || refuse "found no $tool. Install iproute2, and activate a venv with an MPI"
done

work=$(mktemp -d -t mpishard-XXXXXXXX)
name=${work##*/} subnet=10.77.0
made=()

# shellcheck disable=SC2317,SC2329  # The trap calls it.
clean_up() {
    for host in "${made[@]}"; do
        # Whatever still runs there belongs to this job, and would keep the namespace alive.
        ip netns pids "$host" | xargs -r kill -KILL 2>/dev/null || true
        ip netns delete "$host"
    done
    rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

for n in 1 2; do
    ip netns add "$name-$n"
    made+=("$name-$n")
    mkdir "$work/$n"
done
if [[ $rate == *ms ]]; then
    # It ends with the first host. Without priority it would wait for the ranks, which poll.
    ip netns exec "$name-1" chrt --fifo 1 python3 "$(dirname "$0")/delay_line.py" "${rate%ms}" wire far &
    disown
    for _ in {1..100}; do
        ip -n "$name-1" link set far netns "$name-2" name wire mtu 9000 2>/dev/null && break
        sleep 0.1
    done
    ip -n "$name-1" link set wire mtu 9000
    rate=none
else
    ip link add wire netns "$name-1" type veth peer name wire netns "$name-2"
fi
for n in 1 2; do
    ip -n "$name-$n" address add "$subnet.$n/24" dev wire
    ip -n "$name-$n" link set lo up
    ip -n "$name-$n" link set wire addrgenmode none up
    if [[ $rate != none ]]; then
        tc -n "$name-$n" qdisc add dev wire root tbf rate "$rate" burst 64kb latency 100ms
    fi
done

link() { ip netns exec "$name-$1" cat "/sys/class/net/wire/$2"; }

# MPI_Init fails on a link that is still coming up.
for _ in {1..100}; do
    [[ $(link 1 operstate) =~ up|unknown && $(link 2 operstate) =~ up|unknown ]] && break
    sleep 0.1
done

# Each host has its own name and its own /dev/shm.
cat >"$work/enter" <<END
#!/bin/sh
n=\$1
shift
TMPDIR="$work/\$n" exec ip netns exec "$name-\$n" unshare --uts sh -ec '
    hostname "\$0"; mount -t tmpfs shm /dev/shm; exec "\$@"' "$subnet.\$n" "\$@"
END
cat >"$work/remote-shell" <<END
#!/bin/sh
until case \$1 in $subnet.*) true ;; *) false ;; esac do shift; done
n=\${1##*.}
shift
exec "$work/enter" "\$n" sh -c "\$*"
END
chmod +x "$work/enter" "$work/remote-shell"

hosts=$subnet.1:$ranks_per_host,$subnet.2:$ranks_per_host
if [[ $(mpiexec --version) == *"Open MPI"* ]]; then
    # Each host believes that it has all the cores, so it must be told to share them.
    options=(--allow-run-as-root --bind-to none --host "$hosts"
        --prtemca plm_ssh_agent "$work/remote-shell"
        --mca pml ob1 --mca btl "self,sm,tcp" --mca btl_tcp_if_include wire)
    if ((2 * ranks_per_host > $(nproc))); then
        options+=(--mca mpi_yield_when_idle 1)
    fi
else
    # Left to choose, UCX finds that the hosts share memory, and bypasses the link.
    export UCX_TLS=tcp,self FI_PROVIDER=tcp
    options=(-launcher ssh -launcher-exec "$work/remote-shell" -iface wire -hosts "$hosts")
fi

# In the background, since bash runs no trap while it waits for a command in the foreground.
"$work/enter" 1 "$(command -v mpiexec)" "${options[@]}" -n $((2 * ranks_per_host)) "$@" &
status=0
wait $! || status=$?
echo "tx_bytes: $(link 1 statistics/tx_bytes) $(link 2 statistics/tx_bytes)" >&2
exit $status
