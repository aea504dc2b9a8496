package host

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestAWindowsNextPeriod(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	const layout = "Mon 2006-01-02 15:04"
	for _, c := range []struct{ window, now, opens, closes string }{
		{"02:00-05:00", "Wed 2026-05-06 01:59", "Wed 2026-05-06 02:00", "Wed 2026-05-06 05:00"},
		{"02:00-05:00", "Wed 2026-05-06 04:59", "Wed 2026-05-06 02:00", "Wed 2026-05-06 05:00"},
		{"02:00-05:00", "Wed 2026-05-06 05:00", "Thu 2026-05-07 02:00", "Thu 2026-05-07 05:00"},
		{"Sat 22:00-04:00", "Sun 2026-05-10 03:00", "Sat 2026-05-09 22:00", "Sun 2026-05-10 04:00"},
		{"Sat 22:00-04:00", "Sat 2026-05-09 03:00", "Sat 2026-05-09 22:00", "Sun 2026-05-10 04:00"},
		{"sat 22:00-04:00", "Sun 2026-05-10 22:30", "Sat 2026-05-16 22:00", "Sun 2026-05-17 04:00"},
		{"Fri-Mon 00:00-24:00", "Mon 2026-05-11 23:59", "Mon 2026-05-11 00:00", "Tue 2026-05-12 00:00"},
		{"Fri-Mon 00:00-24:00", "Tue 2026-05-12 00:00", "Fri 2026-05-15 00:00", "Sat 2026-05-16 00:00"},
		{" Tue,Thu  9:00-10:00 ", "Wed 2026-12-30 09:30", "Thu 2026-12-31 09:00", "Thu 2026-12-31 10:00"},
		{"Tuesday, Thursday 9:00 - 10:00", "Wed 2026-12-30 09:30", "Thu 2026-12-31 09:00", "Thu 2026-12-31 10:00"},
		// The clocks go from 02:00 to 03:00 on 29 March.
		{"01:00-05:00", "Sun 2026-03-29 04:30", "Sun 2026-03-29 01:00", "Sun 2026-03-29 05:00"},
		{"Sun 02:00-03:00", "Sun 2026-03-29 01:00", "Sun 2026-04-05 02:00", "Sun 2026-04-05 03:00"},
	} {
		window, err := ParseWindow(c.window)
		if err != nil {
			t.Fatalf("%q: %v", c.window, err)
		}
		now, err := time.ParseInLocation(layout, c.now, berlin)
		if err != nil {
			t.Fatal(err)
		}
		if got := window.Next(now); got.Opens.Format(layout) != c.opens || got.Closes.Format(layout) != c.closes {
			t.Errorf("%q at %s: got %v, want %s to %s", c.window, c.now, got, c.opens, c.closes)
		}
	}
}

func TestBadWindowsAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"":                     "write it as",
		"Sat Sun 02:00-05:00":  "write it as",
		"Sat":                  "not a time of day",
		"02:00":                "not a time of day",
		"02:00-25:00":          "not a time of day",
		"24:00-02:00":          "not a time of day",
		"2-5":                  "not a time of day",
		"03:00-03:00":          "a whole day is",
		"Caturday 02:00-05:00": "not a day",
		"Mon- 02:00-05:00":     "not a time of day",
	} {
		if _, err := ParseWindow(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
