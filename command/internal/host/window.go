package host

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// Window is a time of day, on some days of the week. One that runs past midnight
// belongs to the day on which it opens.
type Window struct {
	days [7]bool
	// opens and closes are readings of the wall clock, in seconds after midnight.
	opens, closes int
}

// Period is one opening of a window.
type Period struct {
	Opens, Closes time.Time
}

// ParseWindow accepts "02:00-05:00", "Sat,Sun 22:00-04:00" and "Mon-Fri 00:00-24:00".
func ParseWindow(text string) (Window, error) {
	text = regexp.MustCompile(`\s*([,-])\s*`).ReplaceAllString(strings.ToLower(text), "$1")
	fields := strings.Fields(text)
	if len(fields) == 1 {
		fields = []string{"sun-sat", fields[0]}
	}
	if len(fields) != 2 {
		return Window{}, errors.New(`write it as "02:00-05:00" or "Sat,Sun 22:00-04:00"`)
	}
	days, err := parseDays(fields[0])
	if err != nil {
		return Window{}, err
	}
	from, to, _ := strings.Cut(fields[1], "-")
	opens, err := parseClock(from)
	if err != nil {
		return Window{}, err
	}
	if to == "24:00" {
		return Window{days: days, opens: opens, closes: 0}, nil
	}
	closes, err := parseClock(to)
	if err != nil {
		return Window{}, err
	}
	if opens == closes {
		return Window{}, errors.New("it closes as it opens; a whole day is 00:00-24:00")
	}
	return Window{days: days, opens: opens, closes: closes}, nil
}

func parseDays(text string) (days [7]bool, err error) {
	for span := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first := dayOf(from)
		last := dayOf(to)
		if first < 0 || last < 0 {
			return days, fmt.Errorf("%q is not a day such as Sat, or a range such as Mon-Fri", span)
		}
		for day := first; day != last; day = (day + 1) % len(days) {
			days[day] = true
		}
		days[last] = true
	}
	return days, nil
}

// dayOf takes a day's name or its first three letters, and gives -1 for anything else.
func dayOf(text string) int {
	for day := range 7 {
		if name := strings.ToLower(time.Weekday(day).String()); text == name || text == name[:3] {
			return day
		}
	}
	return -1
}

func parseClock(text string) (seconds int, err error) {
	for _, layout := range []string{"15:04", time.TimeOnly} {
		if clock, err := time.Parse(layout, text); err == nil {
			return clock.Hour()*3600 + clock.Minute()*60 + clock.Second(), nil
		}
	}
	return 0, fmt.Errorf("%q is not a time of day; give two, as in 02:00-05:00", text)
}

// Next gives the period that now lies in, or else the next one, by the wall clock
// of now's time zone.
func (w Window) Next(now time.Time) Period {
	at := func(daysAhead, seconds int) time.Time {
		return time.Date(now.Year(), now.Month(), now.Day()+daysAhead, 0, 0, seconds, 0, now.Location())
	}
	overnight := 0
	if w.closes <= w.opens {
		overnight = 1
	}
	// Yesterday's may still be open, and a change of the clocks may swallow a whole one.
	for ahead := -1; ; ahead++ {
		period := Period{Opens: at(ahead, w.opens), Closes: at(ahead+overnight, w.closes)}
		weekday := (int(now.Weekday()) + ahead + len(w.days)) % len(w.days)
		if w.days[weekday] && period.Closes.After(now) && period.Closes.After(period.Opens) {
			return period
		}
	}
}
