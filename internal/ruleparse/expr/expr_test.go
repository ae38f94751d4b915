package expr

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

type env map[string]any

var sample = env{
	"plan": "gold", "empty": "", "n": "7", "minus": "-3", "zero": "0", "nan": "NaN", "huge": "1e999", "yes": true, "count": 2.0,
	"roles": []any{"admin", 5.0}, "tags": []string{"a"}, "scope": "read write", "ip": "10.1.2.3", "own": "0", "word": "héllo",
}

// resolve accepts every name except "bad". All attributes except "own" are untrusted.
func resolve(path []string) (*Attribute[env], error) {
	name := strings.Join(path, ".")
	if name == "bad" {
		return nil, errors.New("unknown attribute")
	}
	attr := &Attribute[env]{
		Name: name, Untrusted: name != "own",
		Text: func(e env) (string, bool) { return Scalar(e[name]) },
		JSON: func(e env) any { return e[name] },
	}
	if name == "ip" {
		attr.Addr = func(e env) netip.Addr {
			text, _ := e[name].(string)
			addr, _ := netip.ParseAddr(text)
			return addr
		}
	}
	return attr, nil
}

var trueConditions = []string{
	`plan == "gold"`, `"gold" == plan`, `plan != "free"`, `plan == plan`, `empty == ""`, `has(empty)`, `has(roles)`, `!has(none)`,
	`n == 7`, `n == 7.0`, `n > 6 && n <= 7`, `n * 2 - 4 == 10`, `n % 2 == 1`, `-n < 0`, `count < n`, `huge > 1e300`, `1 < n < 9`,
	`n in 1..7`, `n not in 8..9`, `n in [1, 7]`, `plan in ["gold", "silver"]`, `plan not in ["free"]`, `plan not in []`,
	`plan startsWith "go"`, `plan endsWith "ld"`, `plan contains "ol"`, `plan not contains "x"`, `plan matches "^g.+d$"`,
	`upper(plan) == "GOLD"`, `len(word) == 5`, `len(roles) == 2`, `ceil(n / 2) == 4`, `max(n, 9) == 9`, `int(n) == 7`,
	`"admin" in roles`, `"5" in roles`, `"a" in tags`, `"adm" not in roles`, `roles contains "admin"`, `"write" in scope`, `"rea" not in scope`,
	`yes`, `yes == true`, `yes != false`, `has(none) == false`, `(none ?? "free") == "free"`, `(plan ?? 1) == 1`, `(yes ? 1 : 2) == 1`,
	`ip == "10.1.2.3"`, `ip in "10.0.0.0/8"`, `ip in ["::1", "::ffff:10.1.0.0/112"]`, `ip not in "192.168.0.0/16"`,
	`plan == "x" or n == 7`, `not (none == "x")`, `not (none in ["x"])`, `!none`,
}

var falseConditions = []string{
	`plan == "Gold"`, `plan != "gold"`, `n in 8..9`, `n in 1..6`, `plan > 1`, `plan != 1`, `nan != 1`, `zero / zero != 1`, `plan`,
	`ip in "10.1.3.0/24"`, `roles == "admin"`, `plan == "gold" and n == 8`,
	// Each of these compares with an absent attribute.
	`none == "x"`, `none != "x"`, `none == none`, `none < 1`, `none >= 1`, `none != 1`, `none + 1 > 0`, `none == false`, `none != true`,
	`none in ["x"]`, `none not in ["x"]`, `none not in [1]`, `none not in 1..2`, `"x" not in none`, `none not in roles`,
	`none not contains "x"`, `none not matches "x"`, `none startsWith ""`, `lower(none) != "x"`, `len(none) == 0`,
}

func TestConditions(t *testing.T) {
	for _, source := range slices.Concat(trueConditions, falseConditions) {
		c, err := CompileCondition(source, resolve)
		if err != nil {
			t.Errorf("%s: %v", source, err)
		} else if got := c.Test(sample); got != slices.Contains(trueConditions, source) {
			t.Errorf("%s is %v", source, got)
		}
	}
}

func TestCharge(t *testing.T) {
	const unusable = -1
	for source, expected := range map[string]float64{
		`n * 2`: 14, `len(roles)`: 2, `none ?? 3`: 3, `minus ?? 3`: 3, `5 + zero`: 5, `own`: 0,
		`plan == "gold" ? 0 : n`: 0, `n > 100 ? 5 : 0`: 0,
		`none`: unusable, `plan`: unusable, `nan`: unusable, `minus`: unusable, `5 + minus`: unusable, `1 - n`: unusable,
		`zero`: unusable, `floor(n / 10)`: unusable, `yes ? zero : 1`: unusable,
	} {
		charge, err := CompileCharge(source, resolve)
		if err != nil {
			t.Fatalf("%s: %v", source, err)
		}
		got, usable := charge.Amount(sample)
		if !usable {
			got = unusable
		}
		if got != expected {
			t.Errorf("%s gives %v, expected %v", source, got, expected)
		}
	}
}

func TestClauses(t *testing.T) {
	c, err := CompileCondition(`plan == "free" || !(n > count and has(yes))`, resolve)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, clause := range c.Clauses {
		text := clause.Text() + " reads"
		for _, attr := range clause.Reads {
			text += " " + attr.Name
		}
		got = append(got, text)
	}
	if expected := []string{`plan == "free" reads plan`, "n > count reads n count", "has(yes) reads yes"}; !slices.Equal(got, expected) {
		t.Errorf("got %q", got)
	}
}

var rejected = []string{
	``, `1`, `"a"`, `n + 1`, `bad == 1`, `let x = 1; x == 1`, `all(roles, # == "a")`, `now() > 1`, `plan.Size() > 1`, `roles[n] == "a"`,
	`plan[1:2] == "o"`, `{a: 1} == 1`, `2 ** 64 > n`, `plan matches scope`, `plan in "gold"`, `n in [1, "a"]`, `has()`, `has("a")`,
	`n == 9007199254740993`, `1 == "1"`, `true ?? false`, `yes ? true : false`, `min(n) > 1`, `-yes`,
}

func TestOnlyAllowedNodesCompile(t *testing.T) {
	for _, source := range rejected {
		if _, err := CompileCondition(source, resolve); err == nil {
			t.Errorf("%s compiled", source)
		}
	}
}

// An expression that compiles must run with attributes present or absent, and must
// never return a negative charge.
func FuzzCompile(f *testing.F) {
	for _, source := range slices.Concat(trueConditions, falseConditions, rejected) {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		condition, conditionErr := CompileCondition(source, resolve)
		charge, chargeErr := CompileCharge(source, resolve)
		for _, e := range []env{sample, nil} {
			if conditionErr == nil {
				condition.Test(e)
				for _, clause := range condition.Clauses {
					clause.Test(e)
				}
			}
			if chargeErr == nil {
				if amount, usable := charge.Amount(e); usable && !(amount >= 0) {
					t.Errorf("%s charges %v", source, amount)
				}
			}
		}
	})
}
