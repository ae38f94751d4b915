package rules

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spillway-go/spillway/pkg/limiter"
)

// Amount is a rate, burst or cost, in millionths of a unit.
type Amount = limiter.Amount

const (
	// Unit is the default cost of a request.
	Unit = limiter.One
	// MaxAmount is the maximum rate, burst or cost.
	MaxAmount = limiter.MaxAmount
)

var (
	decimalPattern       = regexp.MustCompile(`^[-+]?(\d+(_\d+)*(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?$`)
	groupedDigitsPattern = regexp.MustCompile(`^\d+([,.' \x{a0}\x{202f}’]\d+)+$`)
	leadingZeroPattern   = regexp.MustCompile(`^0\d+$`)
	ratePerPeriodPattern = regexp.MustCompile(`^([\d.]+) ?(?:r|req|requests)? ?(?:/|per) ?(\d*) ?([a-z]+)$`)
	durationPattern      = regexp.MustCompile(`^(?:(?:\d+(?:\.\d+)?|\.\d+) ?[a-zµμ]+ ?)+$`)
	durationPartPattern  = regexp.MustCompile(`([\d.]+) ?([a-zµμ]+)`)
)

// maxScalarLength bounds the cost of big-number arithmetic on untrusted input.
const maxScalarLength = 64

// parseDecimal parses a non-negative decimal number exactly.
func parseDecimal(text string) (*big.Rat, error) {
	switch {
	case len(text) > maxScalarLength:
		return nil, fmt.Errorf("%s is too long for a number", quote(text))
	case leadingZeroPattern.MatchString(text):
		return nil, fmt.Errorf("%s could be octal or decimal: remove the leading zero", text)
	case decimalPattern.MatchString(text):
	case groupedDigitsPattern.MatchString(text):
		return nil, fmt.Errorf("%s is ambiguous: write digits with no separator, and a point for a fraction, such as 1000 or 0.5", quote(text))
	default:
		return nil, fmt.Errorf("%s is not a number: write one such as 100 or 0.5", quote(text))
	}
	x, ok := new(big.Rat).SetString(strings.ReplaceAll(text, "_", ""))
	if !ok || x.Sign() < 0 {
		return nil, fmt.Errorf("%s is negative: write 0 or more", text)
	}
	return x, nil
}

func parseAmount(text string) (Amount, error) {
	x, err := parseDecimal(text)
	if err != nil {
		return 0, err
	}
	x.Mul(x, big.NewRat(int64(Unit), 1))
	switch {
	case x.Cmp(big.NewRat(int64(MaxAmount), 1)) > 0:
		return 0, fmt.Errorf("%s is over the limit of %s", text, MaxAmount)
	case !x.IsInt():
		return 0, fmt.Errorf("%s has more than six decimal places: round it, or use a longer period", text)
	}
	return Amount(x.Num().Int64()), nil
}

func parseRate(text string) (Amount, error) {
	if m := ratePerPeriodPattern.FindStringSubmatch(strings.ToLower(text)); m != nil && durationUnits[m[3]] != 0 {
		count, _ := strconv.Atoi(m[2])
		period := formatDuration(time.Duration(max(count, 1)) * durationUnits[m[3]])
		return 0, fmt.Errorf("%s mixes two fields: write rate: %s and period: %s", quote(text), m[1], period)
	}
	return parseAmount(text)
}

func parseBurst(text string) (Amount, error) {
	burst, err := parseAmount(text)
	if err == nil && burst == 0 {
		err = errors.New("0 would admit nothing: write 1 for no bursts, or rate: 0 to block")
	}
	return burst, err
}

// parseCount parses an integer that is at least 1.
func parseCount(text string) (int, error) {
	x, err := parseDecimal(text)
	switch {
	case err != nil:
		return 0, err
	case !x.IsInt() || x.Sign() == 0:
		return 0, fmt.Errorf("%s is not an integer >= 1", text)
	case x.Cmp(big.NewRat(math.MaxInt32, 1)) > 0:
		return 0, fmt.Errorf("%s is over the limit of %d", text, math.MaxInt32)
	}
	return int(x.Num().Int64()), nil
}

func parsePositive(text string) (float64, error) {
	x, err := parseDecimal(text)
	if err != nil {
		return 0, err
	}
	f, _ := x.Float64()
	if f == 0 || math.IsInf(f, 0) {
		return 0, fmt.Errorf("%s is out of range: write a number above 0, or remove the field", text)
	}
	return f, nil
}

// parseRatio parses a ratio such as 80% or 0.8.
func parseRatio(text string) (float64, error) {
	digits, isPercent := strings.CutSuffix(text, "%")
	x, err := parseDecimal(strings.TrimSpace(digits))
	if err != nil {
		return 0, err
	}
	if isPercent {
		x.Quo(x, big.NewRat(100, 1))
	}
	ratio, _ := x.Float64()
	switch {
	case ratio > 1 && ratio <= 100 && !isPercent:
		return 0, fmt.Errorf("%s is greater than 1: write %[1]s%% or %.6g", text, ratio/100)
	case ratio == 0 || ratio > 1:
		return 0, fmt.Errorf("%s is out of range: write a ratio above 0 and up to 1, such as 0.8 or 80%%", text)
	default:
		return ratio, nil
	}
}

const (
	day         = 24 * time.Hour
	maxDuration = 3660 * day
	minPeriod   = time.Millisecond
)

var durationUnits = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond, "ms": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
	"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
}

// parseDurationOrZero parses a duration that may be 0.
func parseDurationOrZero(text string) (time.Duration, error) {
	lower := strings.ToLower(text)
	switch {
	case text == "0":
		return 0, nil
	case strings.HasPrefix(text, "-"):
		return 0, fmt.Errorf("%s is negative: write a duration such as 30s", quote(text))
	case decimalPattern.MatchString(text) && len(text) <= maxScalarLength:
		return 0, fmt.Errorf("%s has no unit: write %[1]ss for seconds, or use ms, m, h or d", text)
	case len(text) > maxScalarLength || !durationPattern.MatchString(lower):
		return 0, fmt.Errorf("%s is not a duration: write one such as 500ms, 30s, 5m, 1h or 7d", quote(text))
	case strings.HasSuffix(text, "M"):
		return 0, fmt.Errorf("%s could be minutes or months: write %s for minutes, or give days, such as 30d", text, lower)
	}
	total := new(big.Rat)
	for _, part := range durationPartPattern.FindAllStringSubmatch(lower, -1) {
		count, ok := new(big.Rat).SetString(part[1])
		unit := durationUnits[part[2]]
		if !ok || unit == 0 {
			return 0, fmt.Errorf("%s has the unknown unit %q: use ms, s, m, h, d or w", quote(text), part[2])
		}
		total.Add(total, count.Mul(count, big.NewRat(int64(unit), 1)))
	}
	if total.Cmp(big.NewRat(int64(maxDuration), 1)) > 0 {
		return 0, fmt.Errorf("%s is over the limit of %s", text, formatDuration(maxDuration))
	}
	return time.Duration(new(big.Int).Quo(total.Num(), total.Denom()).Int64()), nil
}

// ParseDuration parses a positive duration in rule syntax, such as 90m or 7d.
func ParseDuration(text string) (time.Duration, error) {
	d, err := parseDurationOrZero(text)
	if err == nil && d == 0 {
		err = fmt.Errorf("%s is zero: write a positive duration, or remove the field", text)
	}
	return d, err
}

func parsePeriod(text string) (Period, error) {
	word := strings.ToLower(text)
	switch word {
	case "day":
		return Period{Duration: day, Calendar: limiter.Day}, nil
	case "week":
		return Period{Duration: 7 * day, Calendar: limiter.Week}, nil
	case "month":
		return Period{Duration: 30 * day, Calendar: limiter.Month}, nil
	case "second", "minute", "hour":
		return Period{Duration: durationUnits[word]}, nil
	}
	d, err := ParseDuration(text)
	switch {
	case err != nil && !decimalPattern.MatchString(text):
		err = fmt.Errorf("%w; a calendar period is day, week or month", err)
	case err == nil && d < minPeriod:
		err = fmt.Errorf("%s is below the minimum period, %s: raise the rate instead", text, minPeriod)
	}
	return Period{Duration: d}, err
}

// formatDuration uses the largest unit that divides d.
func formatDuration(d time.Duration) string {
	for _, unit := range []string{"d", "h", "m", "s"} {
		if size := durationUnits[unit]; d != 0 && d%size == 0 {
			return strconv.FormatInt(int64(d/size), 10) + unit
		}
	}
	return d.String()
}
