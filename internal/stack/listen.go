package stack

import (
	"crypto/tls"
	"fmt"
	"net"
	"strconv"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/protocol"
)

// listenForOthers notes in the state where NATS listens for other machines, and returns that address.
func listenForOthers(cfg *config.Config, state *config.Stack, secure *tls.Config) (string, error) {
	_, port, _ := net.SplitHostPort(state.NATS) // pickPorts made it
	if cfg.Listen.Port > 65535 {
		return "", fmt.Errorf("listen.port is %d; ports go from 1 to 65535", cfg.Listen.Port)
	} else if cfg.Listen.Port > 0 {
		port = strconv.Itoa(cfg.Listen.Port)
	}
	at := func(host string) string { return "tls://" + net.JoinHostPort(host, port) }
	l := &config.Listening{Host: cfg.Listen.Host, URL: at(cfg.PublicHost()), PublicURL: at(cfg.PublicHost()), CAFile: cfg.OwnCAFile()}
	if l.CAFile != "" {
		// That certificate has every address of the machine, where the public name may not lead here from within.
		if l.URL = at(cfg.ListenHost()); net.ParseIP(cfg.ListenHost()).IsUnspecified() {
			l.URL = at("127.0.0.1")
		}
		l.PublicURL += "?" + protocol.QueryCA + "=" + protocol.Fingerprint(secure.Certificates[0].Certificate[1])
	}
	state.Listening = l
	return net.JoinHostPort(cfg.ListenHost(), port), nil
}
