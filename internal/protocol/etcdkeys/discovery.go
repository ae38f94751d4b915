package etcdkeys

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
)

// DiscoveryFormat is the version of Discovery.
const DiscoveryFormat = 1

// Discovery tells agents where to report. Each control plane stores one under DiscoveryPrefix, on a lease.
type Discovery struct {
	Format int `json:"format"`
	// URL is the control plane's base; reports go to URL + ReportPath.
	URL string `json:"url"`
	// Token is the bearer credential for reports. It authorizes no other route.
	Token string `json:"token"`
	// Certificate is the PEM chain that the control plane serves, if it uses TLS. Agents trust it in
	// addition to the system's roots.
	Certificate string `json:"certificate,omitempty"`
	// JoinURL is the base at which agents with a join token reach this replica. They receive only this
	// field and Format.
	JoinURL string `json:"join_url,omitempty"`
}

// NewTransport returns a transport that trusts d.Certificate.
func (d Discovery) NewTransport() *http.Transport {
	if d.Certificate == "" {
		return &http.Transport{}
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM([]byte(d.Certificate))
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
}
