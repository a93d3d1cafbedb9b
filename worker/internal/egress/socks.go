package egress

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"
)

// SOCKS5, as in RFC 1928.
const (
	socksVersion = 5

	socksNoAuthentication = 0
	socksNoMethod         = 0xff

	socksConnect = 1

	socksIPv4 = 1
	socksName = 3
	socksIPv6 = 4

	socksSucceeded      = 0
	socksNotAllowed     = 2
	socksUnreachable    = 4
	socksUnknownCommand = 7
)

func (p *Proxy) serveSOCKS(client *peekConn) {
	reply := func(code byte) error {
		_, err := client.Write([]byte{socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0})
		return err
	}
	command, address, err := readSOCKS(client)
	if err != nil {
		p.begin(kindConnect, "proxy").end(blockedf("not a valid SOCKS5 request: %v", err))
		return
	}
	if command != socksConnect {
		p.begin(kindConnect, address).end(blockedf("the proxy carries only outgoing TCP: no UDP and no listening"))
		_ = reply(socksUnknownCommand)
		return
	}
	p.tunnel(address, func(err error) {
		if refusal := new(blocked); errors.As(err, &refusal) {
			_ = reply(socksNotAllowed)
		} else {
			_ = reply(socksUnreachable)
		}
	}, func() (*peekConn, error) { return client, reply(socksSucceeded) })
}

// readSOCKS answers the greeting and reads the request.
func readSOCKS(client io.ReadWriter) (command byte, address string, err error) {
	// After an error, next gives zeros and keeps the error.
	next := func(n int) []byte {
		b := make([]byte, n)
		if err == nil {
			_, err = io.ReadFull(client, b)
		}
		return b
	}
	methods := next(int(next(2)[1]))
	if err != nil {
		return 0, "", err
	}
	if !slices.Contains(methods, socksNoAuthentication) {
		_, _ = client.Write([]byte{socksVersion, socksNoMethod})
		return 0, "", errors.New("the client insists on a password, and the proxy takes none")
	}
	_, err = client.Write([]byte{socksVersion, socksNoAuthentication})
	head := next(4)
	var host string
	switch head[3] {
	case socksIPv4:
		host = net.IP(next(net.IPv4len)).String()
	case socksIPv6:
		host = net.IP(next(net.IPv6len)).String()
	case socksName:
		host = string(next(int(next(1)[0])))
	default:
		if err == nil {
			err = errors.New("unknown kind of address")
		}
	}
	port := binary.BigEndian.Uint16(next(2))
	return head[1], net.JoinHostPort(host, strconv.Itoa(int(port))), err
}
