package limiter

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

func loadZone(t *testing.T, name string) *time.Location {
	t.Helper()
	location, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return location
}

func TestWindowsEndAtCalendarBoundaries(t *testing.T) {
	for _, test := range []struct {
		limit    Limit
		zone, at string
		expected time.Duration
	}{
		{Limit{Calendar: Day}, "America/New_York", "2026-03-08 00:00:00", 23 * time.Hour},
		{Limit{Calendar: Day}, "America/New_York", "2026-11-01 00:00:00", 25 * time.Hour},
		{Limit{Calendar: Day}, "Asia/Kathmandu", "2026-12-31 23:59:59", time.Second},
		{Limit{Calendar: Week}, "UTC", "2026-06-01 00:00:00", 7 * day},
		{Limit{Calendar: Week}, "UTC", "2026-06-07 12:00:00", 12 * time.Hour},
		{Limit{Calendar: Month}, "UTC", "2026-02-15 00:00:00", 14 * day},
		{Limit{Calendar: Month}, "UTC", "2028-02-15 00:00:00", 15 * day},
		{Limit{Calendar: Month}, "Europe/Berlin", "2026-12-31 00:00:00", day},
		{Limit{Period: time.Hour}, "UTC", "2026-06-01 10:45:00", 15 * time.Minute},
		{Limit{Period: time.Hour}, "UTC", "1969-06-01 10:45:00", 15 * time.Minute},
	} {
		c := newFixture(t, test.limit)
		c.limit.Algorithm, c.limit.Rate, c.limit.Location = FixedWindow, One, loadZone(t, test.zone)
		at, err := time.ParseInLocation(time.DateTime, test.at, c.limit.Location)
		if err != nil {
			t.Fatal(err)
		}
		c.now.Wall = at.UnixNano()
		assert.Equal(t, test.at+" in "+test.zone, c.assertTake(One, Allowed).Reset, test.expected)
		c.advanceTime(test.expected - 1)
		c.assertTake(One, Exhausted)
		c.advanceTime(1)
		c.assertTake(One, Allowed)
	}
}

// These zones have skipped or repeated midnight, or a whole day.
func TestEveryDayStartsAtItsFirstInstant(t *testing.T) {
	for _, name := range []string{"America/Havana", "America/Santiago", "America/Sao_Paulo", "Asia/Beirut", "Pacific/Apia", "Australia/Lord_Howe"} {
		location := loadZone(t, name)
		for at := time.Date(2011, 1, 1, 0, 30, 0, 0, location); at.Year() < 2045; {
			next := Day.nextBoundary(at).In(location)
			if next.Day() == at.Day() || next.Add(-1).Day() != at.Day() || next.Sub(at) > Day.maxLength() {
				t.Fatalf("%s: the day of %v ends at %v", name, at, next)
			}
			at = next
		}
	}
}

func TestChangingTheTimeZoneGivesNoExtraDay(t *testing.T) {
	c := newFixture(t, Limit{Algorithm: FixedWindow, Rate: One, Calendar: Day})
	c.assertTake(One, Allowed)
	c.limit.Location = loadZone(t, "America/New_York")
	c.advanceTime(c.assertTake(One, Exhausted).Retry)
	assert.Equal(t, "the first day in the new zone", c.assertTake(One, Allowed).Reset, 28*time.Hour)
}

func TestClockTracksStepsAndIgnoresJitter(t *testing.T) {
	clock := NewClock()
	if off := time.Since(time.Unix(0, clock.Now().Wall)); off.Abs() > time.Minute {
		t.Fatalf("the clock is %v off", off)
	}
	offset := clock.offset.Load()
	for _, test := range []struct{ reading, step, expected time.Duration }{
		{0, 300, 0},
		{time.Second, time.Hour, 0},
		{0, time.Hour, time.Hour},
		{0, -time.Hour, -time.Hour},
	} {
		clock.updateOffset(year, Time{year + test.reading, int64(year+test.reading+test.step) + offset})
		now := clock.Now()
		assert.Equal(t, "step", time.Duration(now.Wall-offset)-now.Elapsed, test.expected)
	}
}
