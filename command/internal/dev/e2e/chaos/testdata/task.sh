# Every task of every chaos job. It writes what happens to it into the journal.
#
# LASTS is how long it runs by itself, and ENDS how it then ends: done or failed.
# Away from its first node, LASTS_AWAY and ENDS_AWAY take their place. STOPPING is
# how long it takes to obey Nomad. USR1 fails it, and USR2 or a LATCH file finishes it.
# It fails as it starts if there is a POISON file.
# With DISK it signs the ephemeral disk as it starts, and again as it ends.

signatures=$NOMAD_ALLOC_DIR/data/signatures
found=-

say() {
	read -r now _ </proc/uptime
	echo "$now $1 $NOMAD_JOB_ID $NOMAD_GROUP_NAME $NOMAD_ALLOC_ID $NOMAD_TASK_NAME $NODE $VERSION $$ $PPID $found" >>"$JOURNAL"
}

end() {
	trap '' INT TERM USR1 USR2
	[ -z "$DISK" ] || echo "$found,$NOMAD_ALLOC_ID:ended" >"$signatures"
	say "$1"
	[ -z "$!" ] || kill "$!"
	[ "$1" != failed ] || exit 1
	exit 0
}

stop() {
	trap '' INT TERM USR1 USR2
	say stopping
	sleep "$STOPPING"
	end killed
}

if [ -n "$DISK" ]; then
	[ ! -s "$signatures" ] || read -r found <"$signatures"
	echo "$found,$NOMAD_ALLOC_ID" >"$signatures"
fi
if [ "$NODE" != "$FIRST_NODE" ]; then
	LASTS=${LASTS_AWAY:-$LASTS}
	ENDS=${ENDS_AWAY:-$ENDS}
fi
if [ -e "$POISON" ]; then
	LASTS=0
	ENDS=failed
fi

trap stop INT TERM
trap 'end failed' USR1
trap 'end done' USR2
say started
[ ! -e "$LATCH" ] || LASTS=0.2
sleep "$LASTS" &
wait
end "$ENDS"
