package monitor

import "github.com/nomad-ext/nomad-ext/command/internal/verdict"

func SavingDisk(allocID string) Event {
	return heading("Saving the disk of allocation %q", id(allocID))
}

func DiskHolds(bytes int64, files int) Event {
	return detail("It holds %s in %s", verdict.ByteSize(bytes), verdict.Plural(files, "file"))
}

func DiskSaved(done, total int64) Event {
	return detail("Saved %s of %s (%d%%)", verdict.ByteSize(done), verdict.ByteSize(total), 100*done/max(total, 1))
}

func DiskPartlySaved(path string) Event { return notice("What could be read is in %q", path) }
