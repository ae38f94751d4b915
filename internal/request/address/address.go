// Package address finds the IPv4 client behind an IPv6 address.
package address

import (
	"encoding/binary"
	"net/netip"
)

// ExtractIPv4 returns the IPv4 address that addr embeds, or else addr. The result identifies a
// client for counting. It must not be used to grant trust, since it may be a private address.
//
// An ISATAP address is left as it is, because a host can choose its own interface identifier.
func ExtractIPv4(addr netip.Addr) netip.Addr {
	if !addr.Is6() || addr.Is4In6() {
		return addr.Unmap()
	}
	bytes := addr.As16()
	high, middle, embedded := binary.BigEndian.Uint64(bytes[:]), binary.BigEndian.Uint32(bytes[8:]), binary.BigEndian.Uint32(bytes[12:])
	switch {
	case high == 0 && middle == 0: // IPv4-compatible, RFC 4291
	case high == 0 && middle == 0xffff_0000: // IPv4-translated, RFC 2765
	case high == 0x0064_ff9b_0000_0000 && middle == 0: // NAT64, RFC 6052
	case high>>16 == 0x0064_ff9b_0001 && embedded<<8 != 0: // local-use NAT64 with a /96 prefix, RFC 8215
	case high>>48 == 0x2002: // 6to4, RFC 3056
		embedded = uint32(high >> 16)
	case high>>32 == 0x2001_0000: // Teredo, RFC 4380
		embedded = ^embedded
	default:
		return addr
	}
	// No client has an address in 0.0.0.0/8 or the broadcast address. This excludes ::1, and the /64 prefixes in keys.
	if embedded>>24 == 0 || embedded == 0xffff_ffff {
		return addr
	}
	binary.BigEndian.PutUint32(bytes[:], embedded)
	return netip.AddrFrom4([4]byte(bytes[:4]))
}
