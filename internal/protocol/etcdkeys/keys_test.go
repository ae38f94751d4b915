package etcdkeys

import "testing"

func TestParseRuleKey(t *testing.T) {
	for key, expected := range map[string]RuleKey{
		DocumentKey("shop", "api"):              {Service: "shop", Name: "api"},
		OverrideKey("shop", "api", "user:a/b/"): {Service: "shop", Name: "api", Key: "user:a/b/"},
	} {
		if got, err := ParseRuleKey(key); err != nil || got != expected {
			t.Errorf("ParseRuleKey(%q) = %+v, %v; expected %+v", key, got, err, expected)
		}
	}
	for _, key := range []string{"/limiter_rules/", "/limiter_rules/shop", "/limiter_rules/shop/", "/limiter_rules//api", "/limiter_rules/shop/api/", "/limiter_rules/shop//k", "shop/api"} {
		if got, err := ParseRuleKey(key); err == nil {
			t.Errorf("ParseRuleKey(%q) = %+v, expected an error", key, got)
		}
	}
}

func TestCheckService(t *testing.T) {
	for name, ok := range map[string]bool{"checkout": true, "_all": true, "api.v2-eu": true, "支付": true, "": false, "a/b": false, "..": false, "a b": false} {
		if err := CheckService(name); (err == nil) != ok {
			t.Errorf("CheckService(%q) = %v", name, err)
		}
	}
}
