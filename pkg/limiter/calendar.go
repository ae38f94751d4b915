package limiter

import (
	"cmp"
	"fmt"
	"time"
)

// Calendar is a period that follows the calendar of a time zone. FixedWindow and
// SlidingWindow follow it exactly. The other algorithms use a nominal length: 24
// hours for a day, 7 days for a week and 30 days for a month.
type Calendar uint8

const (
	// Day starts at midnight.
	Day Calendar = iota + 1
	// Week starts on Monday.
	Week
	// Month starts on the first.
	Month
)

// String returns the period's name in a rule: "day", "week" or "month". It
// returns "" for the zero value.
func (c Calendar) String() string {
	if c > Month {
		return fmt.Sprintf("Calendar(%d)", uint8(c))
	}
	return [...]string{Day: "day", Week: "week", Month: "month"}[c]
}

const day = 24 * time.Hour

func (c Calendar) nominalLength() time.Duration {
	return [...]time.Duration{Day: day, Week: 7 * day, Month: 30 * day}[c]
}

// maxLength is an upper bound that covers 31-day months and daylight saving transitions.
func (c Calendar) maxLength() time.Duration {
	return [...]time.Duration{Day: day, Week: 7 * day, Month: 31 * day}[c] + 2*time.Hour
}

// nextBoundary returns the first start of a period after t, in t's time zone.
func (c Calendar) nextBoundary(t time.Time) time.Time {
	y, m, d := t.Date()
	switch c {
	case Day:
		d++
	case Week:
		d += 7 - (int(t.Weekday())+6)%7
	default:
		m, d = m+1, 1
	}
	// In a zone whose offset changes at midnight, midnight can occur twice or not at
	// all, and time.Date does not specify which offset it uses. Iterate over the
	// zone's transitions instead.
	midnight := time.Date(y, m, d, 0, 0, 0, 0, time.UTC)
	for {
		_, offset := t.Zone()
		start := midnight.Add(-time.Duration(offset) * time.Second)
		if !start.After(t) {
			return t
		}
		_, change := t.ZoneBounds()
		if !change.After(t) || start.Before(change) {
			return start
		}
		t = change
	}
}

// windowEnd returns the end of the window that contains at. Both are monotonic
// times; now maps them to the wall clock.
func (t *resolvedLimit) windowEnd(now Time, at time.Duration) time.Duration {
	wall := now.Wall + int64(at-now.Elapsed)
	if t.calendar != 0 {
		local := time.Unix(0, wall).In(cmp.Or(t.location, time.UTC))
		return at + t.calendar.nextBoundary(local).Sub(local)
	}
	offset := time.Duration(wall) % t.period
	if offset < 0 {
		offset += t.period
	}
	return at + t.period - offset
}

// nextWindowEnd returns the end of the window that begins at start. After a wall
// clock step or a time zone change, start is not on a window boundary. Using the
// window's midpoint prevents a very short window that would grant a full limit.
func (t *resolvedLimit) nextWindowEnd(now Time, start time.Duration) time.Duration {
	return t.windowEnd(now, start+t.period/2)
}
