package identity

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// mismatchDuration is how long a Mismatch is reported after it was last seen.
const mismatchDuration = 10 * time.Minute

// Mismatch describes a token whose signature is valid, but whose issuer or audience is not accepted.
type Mismatch struct {
	// Claim is "issuer" or "audience".
	Claim string
	// Value is the token's value of that claim, quoted and truncated.
	Value string
	time  time.Time
}

// recipientPolicy is the issuer and the audiences that a Verifier accepts.
type recipientPolicy struct {
	issuer    string
	audiences []string

	hasAccepted atomic.Bool
	mismatch    atomic.Pointer[Mismatch]
}

// accepts follows RFC 7519, 4.1.3: a token that has an audience is only for the recipients that it names.
func (p *recipientPolicy) accepts(claims jwt.MapClaims) bool {
	issuer, _ := claims["iss"].(string)
	audiences, err := claims.GetAudience()
	audiences = slices.DeleteFunc(audiences, func(audience string) bool { return audience == "" })
	isNamed := slices.ContainsFunc(audiences, func(audience string) bool { return slices.Contains(p.audiences, audience) })
	switch {
	case p.issuer != "" && issuer != p.issuer:
		p.recordMismatch("issuer", issuer)
	case err != nil || !isNamed && len(audiences)+len(p.audiences) > 0:
		p.recordMismatch("audience", strings.Join(audiences, ", "))
	default:
		p.hasAccepted.Store(true)
		return true
	}
	return false
}

// recordMismatch keeps reporting one value while it is recent, so that varying tokens cannot flood the log.
func (p *recipientPolicy) recordMismatch(claim, value string) {
	seen := &Mismatch{Claim: claim, Value: fmt.Sprintf("%.200q", value), time: time.Now()}
	if recent := p.getRecentMismatch(); recent == nil || recent.Value == seen.Value {
		p.mismatch.Store(seen)
	}
}

func (p *recipientPolicy) getRecentMismatch() *Mismatch {
	if mismatch := p.mismatch.Load(); mismatch != nil && time.Since(mismatch.time) < mismatchDuration {
		return mismatch
	}
	return nil
}

// SetRecipient replaces the accepted issuer and audiences. An empty value restores the configured one.
func (v *Verifier) SetRecipient(issuer string, audiences []string) {
	issuer = cmp.Or(issuer, v.config.Issuer)
	if len(audiences) == 0 && v.config.Audience != "" {
		audiences = []string{v.config.Audience}
	}
	if current := v.policy.Load(); current == nil || current.issuer != issuer || !slices.Equal(current.audiences, audiences) {
		v.policy.Store(&recipientPolicy{issuer: issuer, audiences: audiences})
	}
}

// GetMismatch returns a recent mismatch that suggests a wrong configuration, or nil. Once a
// configured audience has matched, a token for another recipient is not such a sign.
func (v *Verifier) GetMismatch() *Mismatch {
	policy := v.policy.Load()
	if len(policy.audiences) > 0 && policy.hasAccepted.Load() {
		return nil
	}
	return policy.getRecentMismatch()
}
