package sidecar

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// certificateReloadInterval is the minimum time between two reads of the certificate files.
const certificateReloadInterval = 10 * time.Second

// TLS names PEM files. With a ClientCAFile, clients need a certificate that it signed.
type TLS struct{ CertFile, KeyFile, ClientCAFile string }

// load returns nil if TLS is off.
func (t TLS) load(logger *slog.Logger) (*tls.Config, error) {
	if t == (TLS{}) {
		return nil, nil
	}
	if t.CertFile == "" || t.KeyFile == "" {
		return nil, errors.New("TLS needs both --tls-cert and --tls-key")
	}
	var current atomic.Pointer[tls.Certificate]
	read := func() error {
		certificate, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
		if err != nil {
			return fmt.Errorf("--tls-cert and --tls-key: %w: give a PEM certificate chain and its key", err)
		}
		current.Store(&certificate)
		return nil
	}
	if err := read(); err != nil {
		return nil, err
	}
	reloadLimiter := &rate.Sometimes{Interval: certificateReloadInterval}
	config := &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		reloadLimiter.Do(func() {
			if err := read(); err != nil {
				logger.Warn("cannot reload the certificate; the previous one remains in use", "error", err)
			}
		})
		return current.Load(), nil
	}}
	if t.ClientCAFile == "" {
		return config, nil
	}
	var err error
	config.ClientAuth = tls.RequireAndVerifyClientCert
	config.ClientCAs, err = loadCertPool("--tls-client-ca", t.ClientCAFile)
	return config, err
}

func loadCertPool(flag, file string) (*x509.CertPool, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s: %s contains no certificate: give a PEM file", flag, file)
	}
	return pool, nil
}
