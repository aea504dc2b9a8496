package model

import (
	"io/fs"
	"testing"
)

func TestAModeSurvivesNomadsListing(t *testing.T) {
	for _, mode := range []fs.FileMode{
		0, 0o644, fs.ModeSetuid | 0o755, fs.ModeDir | fs.ModeSetgid | fs.ModeSticky | 0o777, fs.ModeSymlink | 0o777,
		fs.ModeSocket | 0o755, fs.ModeNamedPipe | 0o600, fs.ModeDevice | fs.ModeCharDevice | 0o666, fs.ModeIrregular,
	} {
		file := File{FileMode: mode.String(), IsDir: mode.IsDir()}
		if file.Mode() != mode || file.Regular() != mode.IsRegular() {
			t.Errorf("%s reads as %s, regular: %t", mode, file.Mode(), file.Regular())
		}
	}
	if (File{}).Regular() {
		t.Error("an entry without a mode passes for a plain file")
	}
}
