package rules

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

var allSchemas = map[string]objectSchema{
	"rule": ruleSchema, "match": matchSchema, "override": overrideSchema, "escalate": escalateSchema,
	"adaptive": adaptiveSchema, "breaker": breakerSchema, "fallback": fallbackSchema, "cache": cacheSchema, "price": priceSchema,
}

func readSchema(t *testing.T) []byte {
	text, err := os.ReadFile("../../pkg/rules/rules.schema.json")
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func readReference(t *testing.T) string {
	text, err := os.ReadFile("../../docs/rules.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// schemaValidator returns a function that checks YAML against the JSON Schema.
func schemaValidator(t *testing.T) func(text string) error {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(readSchema(t)))
	if err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("rules.json", document); err != nil {
		t.Fatal(err)
	}
	compiled := compiler.MustCompile("rules.json")
	return func(text string) error {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			return err
		}
		encoded, err := json.Marshal(value)
		if err != nil {
			return err
		}
		if value, err = jsonschema.UnmarshalJSON(bytes.NewReader(encoded)); err != nil {
			return err
		}
		return compiled.Validate(value)
	}
}

func TestEveryExampleInTheReferenceLoads(t *testing.T) {
	validate, text := schemaValidator(t), readReference(t)
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(text, -1)
	if len(examples) == 0 || len(examples) != strings.Count(text, "```y") {
		t.Fatalf("found only %d examples", len(examples))
	}
	for _, m := range examples {
		var err error
		example := m[1]
		switch {
		case strings.HasPrefix(example, "# /limiter_settings/"):
			_, err = ParseSettings([]byte(example))
		case strings.HasPrefix(example, "# /limiter_rules/"):
			_, err = ParseOverride([]byte(example))
		case strings.HasPrefix(example, "# invalid"):
			if _, err := Parse("doc", []byte(example)); err == nil || !strings.Contains(text, err.Error()) {
				t.Errorf("%sgives an error that the reference does not show: %v", example, err)
			}
		default:
			mustParse(t, example)
			err = validate(example)
		}
		if err != nil {
			t.Errorf("%s%v", m[1], err)
		}
	}
}

func TestEveryExpressionInTheReferenceCompiles(t *testing.T) {
	_, section, _ := strings.Cut(readReference(t), "| Test | Example |")
	table, _, _ := strings.Cut(section, "\n\n")
	examples := regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(table, -1)
	if len(examples) < 10 {
		t.Fatalf("found only %d expressions", len(examples))
	}
	for _, m := range examples {
		if _, err := parseCondition(strings.ReplaceAll(m[1], `\|`, "|")); err != nil {
			t.Errorf("%s: %v", m[1], err)
		}
	}
}

func TestSchemaAndReferenceHaveEveryField(t *testing.T) {
	var document struct {
		Defs map[string]struct {
			Properties map[string]struct{ Enum []string }
		} `json:"$defs"`
	}
	if err := json.Unmarshal(readSchema(t), &document); err != nil {
		t.Fatal(err)
	}
	text := readReference(t)
	for name, s := range allSchemas {
		properties := document.Defs[name].Properties
		assert.DeepEqual(t, slices.Sorted(maps.Keys(properties)), slices.Sorted(slices.Values(s.fields)))
		for field, property := range properties {
			if !strings.Contains(text, "`"+field+"`") {
				t.Errorf("the reference omits %s of %s", field, s.name)
			}
			if property.Enum != nil {
				// The parser lists its choices for a value that is not close to any of them.
				wrong := "{" + field + ": zzzzzzzzzz}"
				_, err := Parse("doc", []byte(ifElse(name == "rule", wrong, name+": "+wrong)))
				assertError(t, err, "use "+orList(property.Enum))
			}
		}
	}
}

func TestSchemaValidatesDocuments(t *testing.T) {
	validate := schemaValidator(t)
	for _, text := range []string{"[]", layered, strings.Replace(everyField, "999999999999.999999", "1", 1)} {
		if err := validate(text); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
	for _, text := range []string{"rat: 1", "- rate: -1", "{rate: 1, period: 60}", "adaptive: {cpu: 80}", "{rate: 1, overrides: [{rate: 2}]}"} {
		if validate(text) == nil {
			t.Errorf("the schema accepts %s", text)
		}
	}
}
