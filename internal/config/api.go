package config

import (
	"cmp"
	"net"
	"strings"
)

// API is the HTTP front. An empty address turns it off, except under "airlock up", which picks one.
type API struct {
	Listen         string `key:"listen" is:"address"`
	PublicURL      string `key:"public_url" schemes:"http https"`
	AgentSandboxes int    `key:"agent_sandboxes" is:"positive"`
}

// APIURL returns the address of the HTTP front that users are told, or "" if it is off.
func (c *Config) APIURL() string {
	host, port, err := net.SplitHostPort(c.API.Listen)
	if err != nil {
		return ""
	}
	scheme := "http://"
	if c.Listen.Host != "" {
		scheme = "https://"
	}
	if host == "" || host == c.ListenHost() || net.ParseIP(host).IsUnspecified() {
		host = c.PublicHost()
	}
	return cmp.Or(strings.TrimSuffix(c.API.PublicURL, "/"), scheme+net.JoinHostPort(host, port))
}
