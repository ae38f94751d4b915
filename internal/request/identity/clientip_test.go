package identity

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"
)

var testProxies = NewProxies([]netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("127.0.0.1/32")}, "")

func forwardedHeader(lines ...string) http.Header { return http.Header{"X-Forwarded-For": lines} }

func TestClientIP(t *testing.T) {
	tests := []struct {
		name, peer string
		header     http.Header
		expected   string
		kind       Peer
	}{
		{"a direct client", "203.0.113.9:4000", nil, "203.0.113.9", Direct},
		{"a client's own header is ignored", "203.0.113.9:4000", forwardedHeader("192.0.2.1"), "203.0.113.9", Direct},
		{"a private forwarder is noticed", "192.168.1.1:4000", forwardedHeader("192.0.2.1"), "192.168.1.1", UntrustedForwarder},
		{"a private client is not", "192.168.1.1:4000", http.Header{}, "192.168.1.1", Direct},
		{"the rightmost untrusted hop", "10.0.0.1:4000", forwardedHeader("192.0.2.66, 198.51.100.7"), "198.51.100.7", Trusted},
		{"trusted hops are passed", "10.0.0.1:4000", forwardedHeader("192.0.2.66", "198.51.100.7,10.1.1.1", "10.2.2.2,"), "198.51.100.7", Trusted},
		{"every hop is trusted", "10.0.0.1:4000", forwardedHeader("10.3.3.3, 10.1.1.1"), "10.3.3.3", Trusted},
		{"a proxy's own request", "10.0.0.1:4000", nil, "10.0.0.1", Trusted},
		{"nothing is read beyond an unreadable hop", "10.0.0.1:4000", forwardedHeader("192.0.2.66, unknown"), "10.0.0.1", Trusted},
		{"hops with ports", "10.0.0.1:4000", forwardedHeader("[2001:db8::1]:443, 10.1.1.1:80"), "2001:db8::1", Trusted},
		{"mapped IPv4", "[::ffff:10.0.0.1]:4000", forwardedHeader("::ffff:198.51.100.7"), "198.51.100.7", Trusted},
		{"a zone is dropped", "[fe80::1%eth0]:4000", nil, "fe80::1", Direct},
		{"no port", "2001:db8::2", nil, "2001:db8::2", Direct},
		{"X-Real-IP alone", "10.0.0.1:4000", http.Header{"X-Real-Ip": {"198.51.100.7"}}, "198.51.100.7", Trusted},
		{"Forwarded alone", "10.0.0.1:4000", http.Header{"Forwarded": {`for=192.0.2.66, proto=https;For="[2001:db8::1]:80"`}}, "2001:db8::1", Trusted},
		{
			"other headers cannot add to X-Forwarded-For", "10.0.0.1:4000",
			http.Header{"X-Forwarded-For": {"10.9.9.9"}, "X-Real-Ip": {"192.0.2.1"}, "Forwarded": {"for=192.0.2.2"}}, "10.9.9.9", AmbiguousForwarder,
		},
		{"X-Real-IP names a proxy", "10.0.0.1:4000", http.Header{"X-Forwarded-For": {"192.0.2.1, 10.1.1.1"}, "X-Real-Ip": {"10.1.1.1"}}, "192.0.2.1", Trusted},
		{"an embedded address is not trusted", "[2002:a00:1::1]:4000", forwardedHeader("192.0.2.1"), "2002:a00:1::1", Direct},
		{"a Unix socket is loopback", "@", forwardedHeader("198.51.100.7"), "198.51.100.7", Trusted},
		{"no address", "", forwardedHeader("198.51.100.7"), "invalid IP", Direct},
	}
	for _, tt := range tests {
		if got, kind := testProxies.ClientIP(tt.peer, tt.header); got.String() != tt.expected || kind != tt.kind {
			t.Errorf("%s: got %s, peer %d; expected %s, peer %d", tt.name, got, kind, tt.expected, tt.kind)
		}
	}
}

func TestNamedHeaderIsTheOnlyOneRead(t *testing.T) {
	proxies := NewProxies(testProxies.networks, "cf-connecting-ip")
	header := forwardedHeader("192.0.2.1")
	if got, _ := proxies.ClientIP("10.0.0.1:1", header); got.String() != "10.0.0.1" {
		t.Errorf("without the named header: got %s", got)
	}
	header.Set("CF-Connecting-IP", "198.51.100.7")
	if got, kind := proxies.ClientIP("10.0.0.1:1", header); got.String() != "198.51.100.7" || kind != Trusted {
		t.Errorf("got %s, peer %d", got, kind)
	}
}

func TestNilProxiesTrustNoPeer(t *testing.T) {
	if got, kind := (*Proxies)(nil).ClientIP("10.0.0.1:1", forwardedHeader("192.0.2.1")); got.String() != "10.0.0.1" || kind != UntrustedForwarder {
		t.Errorf("got %s, peer %d", got, kind)
	}
}

func TestClientIPDoesNotAllocate(t *testing.T) {
	header := forwardedHeader("192.0.2.66, 2001:db8::7, 10.1.1.1")
	if n := testing.AllocsPerRun(100, func() { testProxies.ClientIP("10.0.0.1:4000", header) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// The hop that the proxy appends determines the address, regardless of the
// client's header value.
func FuzzClientIP(f *testing.F) {
	for _, seed := range []string{"", "10.0.0.2", `"`, "[::1", "a,,b", strings.Repeat(",", 100)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, claimed string) {
		testProxies.ClientIP(claimed, http.Header{"Forwarded": {claimed}})
		for _, header := range []http.Header{forwardedHeader(claimed + ", 198.51.100.7"), {"Forwarded": {claimed + ",for=198.51.100.7"}}} {
			if got, _ := testProxies.ClientIP("10.0.0.1:1", header); got.String() != "198.51.100.7" {
				t.Errorf("%v gave %s", header, got)
			}
		}
	})
}

func TestParseHopMatchesNetip(t *testing.T) {
	octets := []string{"", "0", "00", "01", "7", "10", "255", "256", "999", "1000", "4294967297", "x", "-1", " 1"}
	for _, a := range octets {
		for _, b := range octets {
			for _, text := range []string{a + ".2.3." + b, "1." + a + "." + b + ".4", a + "." + b + ".3", "1.2.3." + a + "." + b} {
				expected, _ := netip.ParseAddr(text)
				if bare, withPort := parseHop(text), parseHop(text+":443"); bare != expected || withPort != expected {
					t.Errorf("%q is read as %v, and with a port as %v; expected %v", text, bare, withPort, expected)
				}
			}
		}
	}
}
