package verdict

// CSI volumes and their plugins.
const (
	CodeVolumeInUse        Code = "volume-in-use"
	CodeVolumeReleasing    Code = "volume-releasing"
	CodeVolumeClaimed      Code = "volume-claimed"
	CodeVolumeMounted      Code = "volume-mounted"
	CodeUnmountUnconfirmed Code = "unmount-unconfirmed"
	CodeDetachUnconfirmed  Code = "detach-unconfirmed"
	CodePluginsKept        Code = "plugins-kept"
	CodePluginsFree        Code = "plugins-free"
	CodePluginsStopEarly   Code = "plugins-stop-early"
	CodePluginPending      Code = "plugin-pending"
	CodePluginUnconfirmed  Code = "plugin-unconfirmed"
)
