package redis

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
)

// handshakeTimeout is below connectionTimeout; otherwise rueidis would replace the
// cause with its own timeout error.
const handshakeTimeout = connectionTimeout * 3 / 4

// readTLSFiles loads the files named in the URL's query into config, which is nil without TLS.
func readTLSFiles(config *tls.Config, query url.Values) error {
	caFile, certificate, key := query.Get("ca_file"), query.Get("cert_file"), query.Get("key_file")
	switch {
	case config == nil && caFile+certificate+key != "":
		return errors.New("ca_file, cert_file and key_file have no effect without TLS: begin the URL with rediss://")
	case (certificate == "") != (key == ""):
		return errors.New("cert_file and key_file must be set together")
	}
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return fmt.Errorf("ca_file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("ca_file: %s contains no PEM certificate", caFile)
		}
	}
	if certificate == "" {
		return nil
	}
	// The files are read for each connection, so that renewed certificates take effect.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		if err != nil {
			return nil, fmt.Errorf("cert_file and key_file: %w", err)
		}
		return &pair, nil
	}
	_, err := config.GetClientCertificate(nil)
	return err
}

// dialTLS accepts a certificate for the URL's host, which covers nodes that are
// known only by IP address, or for the node's own host. rueidis tries only the
// first.
func dialTLS(ctx context.Context, address string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
	conn, err := handshake(ctx, address, dialer, config)
	host, _, _ := net.SplitHostPort(address)
	if _, hostnameMismatch := errors.AsType[x509.HostnameError](err); hostnameMismatch && host != config.ServerName {
		config = config.Clone()
		config.ServerName = host
		return handshake(ctx, address, dialer, config)
	}
	return conn, err
}

func handshake(ctx context.Context, address string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	plain, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(plain, config)
	if err = conn.HandshakeContext(ctx); err == nil {
		return conn, nil
	}
	plain.Close()
	// A plaintext Redis parses the ClientHello as a command: it waits for more input,
	// replies in plaintext, or closes the connection.
	if _, isPlaintext := errors.AsType[tls.RecordHeaderError](err); isPlaintext || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, io.EOF) {
		err = fmt.Errorf("%s accepted the connection but did not complete a TLS handshake (%w): if that port has no TLS, begin the URL with redis://", address, err)
	}
	return nil, err
}
