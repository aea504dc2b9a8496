# The -exec command of every roll and reboot: reboot.sh JOURNAL PART NAME.
#
# It only writes a line, and so returns before the host goes down, as a real one does.
# The harness then stops and starts the agents and tasks that stand for that host.

read -r now _ </proc/uptime
: >"$1.rebooted-$3"
echo "$now hook - - $3 $2 - 0 0 0 -" >>"$1"
