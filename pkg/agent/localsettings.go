package agent

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/spillway-go/spillway/internal/protocol/report"
	"github.com/spillway-go/spillway/internal/rules"
)

// listLocalSettings returns the values of c that bear on the service's settings, and the effect of each.
// mode is the mode in effect.
func (c *Config) listLocalSettings(service rules.Settings, mode rules.Mode) (local []report.LocalSetting) {
	add := func(name string, source Setting, value, effect string) {
		if value != "" {
			local = append(local, report.LocalSetting{Name: name, Source: c.SettingNames.getName(source), Value: value, Effect: effect})
		}
	}
	getEffect := func(isReplaced bool) string {
		if isReplaced {
			return report.SettingReplaced
		}
		return report.SettingApplied
	}
	if c.Mode != rules.Enforce {
		add("mode", SettingMode, string(c.Mode), getEffect(mode != c.Mode))
	}
	if c.isDependency {
		return local // The others are inherited, and concern inbound requests.
	}
	add("trusted_proxies", SettingTrustedProxies, strings.Join(c.TrustedProxies, ", "), report.SettingAdded)
	add("trusted_callers", SettingTrustedCallers, strings.Join(c.TrustedCallers, ", "), report.SettingAdded)
	add("client_ip_header", SettingClientIPHeader, c.ClientIPHeader, getEffect(service.ClientIPHeader != ""))
	add("jwks_url", SettingJWKSURL, removeCredentials(c.JWT.JWKSURL), getEffect(service.JWKSURL != ""))
	add("jwt_issuer", SettingJWTIssuer, c.JWT.Issuer, getEffect(service.JWTIssuer != ""))
	add("jwt_audience", SettingJWTAudience, c.JWT.Audience, getEffect(len(service.JWTAudience) > 0))
	if c.HealthPaths != nil {
		add("health_paths", SettingHealthPaths, cmp.Or(strings.Join(c.HealthPaths, ", "), "none"), report.SettingApplied)
	}
	return local
}

// removeCredentials returns rawURL without its user and query, or "" if it is invalid.
func removeCredentials(rawURL string) string {
	parsed, err := url.Parse(rawURL)
	if err != nil {
		return ""
	}
	return (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}).String()
}

func (s *ruleSink) getSettings() rules.Settings {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settings
}
