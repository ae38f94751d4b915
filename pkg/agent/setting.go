package agent

import "fmt"

// Setting identifies a field of [Config] in errors and warnings. Its value is the field's name.
type Setting string

// The settings that messages refer to.
const (
	SettingService         Setting = "Service"
	SettingJoin            Setting = "Join"
	SettingJoinToken       Setting = "JoinToken"
	SettingEtcd            Setting = "Etcd"
	SettingRulesFile       Setting = "RulesFile"
	SettingRules           Setting = "Rules"
	SettingStateDir        Setting = "StateDir"
	SettingRedis           Setting = "Redis"
	SettingRedisDeadline   Setting = "RedisDeadline"
	SettingGossipListen    Setting = "GossipListen"
	SettingGossipJoin      Setting = "GossipJoin"
	SettingGossipKey       Setting = "GossipKey"
	SettingGossipAdvertise Setting = "GossipAdvertise"
	SettingShareGossipWith Setting = "ShareGossipWith"
	SettingMode            Setting = "Mode"
	SettingTrustedProxies  Setting = "TrustedProxies"
	SettingTrustedCallers  Setting = "TrustedCallers"
	SettingClientIPHeader  Setting = "ClientIPHeader"
	SettingHealthPaths     Setting = "HealthPaths"
	SettingJWKSURL         Setting = "JWT.JWKSURL"
	SettingJWTIssuer       Setting = "JWT.Issuer"
	SettingJWTAudience     Setting = "JWT.Audience"
	SettingJWT             Setting = "JWT"
	SettingGeoIPFile       Setting = "GeoIPFile"
	SettingAttempts        Setting = "Outbound.Attempts"
	SettingMaxWait         Setting = "Outbound.MaxWait"
	SettingFallbacks       Setting = "Fallbacks"
	SettingCacheBytes      Setting = "CacheBytes"
	SettingBufferBytes     Setting = "BufferBytes"
	SettingCounterBytes    Setting = "CounterBytes"
)

// SettingNames maps each setting to its name in a program that has its own configuration, such as
// "--redis" for SettingRedis. A setting that the map lacks is one that the program does not offer.
type SettingNames map[Setting]string

// lookUp returns the name of setting, and whether the program's users can change it.
func (names SettingNames) lookUp(setting Setting) (name string, offered bool) {
	if name, ok := names[setting]; ok {
		return name, true
	}
	return "Config." + string(setting), names == nil
}

func (names SettingNames) getName(setting Setting) string {
	name, _ := names.lookUp(setting)
	return name
}

// ConfigError is an invalid value in [Config]. Use [errors.AsType] to find it in an error from [New].
type ConfigError struct {
	Setting Setting
	// Name is how the message refers to Setting. See Config.SettingNames.
	Name string
	// Value is the invalid value. It is empty if Err describes the value, or if it may be a secret.
	Value string
	Err   error
}

func (e *ConfigError) Error() string {
	if e.Value != "" {
		return fmt.Sprintf("%s is %s; %v", e.Name, e.Value, e.Err)
	}
	return fmt.Sprintf("%s: %v", e.Name, e.Err)
}

func (e *ConfigError) Unwrap() error { return e.Err }

func (c *Config) newError(setting Setting, value string, err error) error {
	return &ConfigError{Setting: setting, Name: c.SettingNames.getName(setting), Value: value, Err: err}
}
