package policy

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// registries are the hosts that a name such as @npm stands for. A policy is stored with the hosts
// spelled out, so that a later release cannot widen it.
var registries = map[string][]Host{
	"@npm":    {{Name: "registry.npmjs.org"}, {Name: "registry.yarnpkg.com"}},
	"@pypi":   {{Name: "pypi.org"}, {Name: "files.pythonhosted.org"}},
	"@go":     {{Name: "proxy.golang.org"}, {Name: "sum.golang.org"}},
	"@crates": {{Name: "crates.io"}, {Name: "index.crates.io"}, {Name: "static.crates.io"}},
	"@maven":  {{Name: "repo.maven.apache.org"}, {Name: "repo1.maven.org"}},
	"@github": {
		{Name: "github.com"}, {Name: "api.github.com"}, {Name: "codeload.github.com"},
		{Name: "raw.githubusercontent.com"}, {Name: "objects.githubusercontent.com"}, {Name: "release-assets.githubusercontent.com"},
	},
}

// Registries lists the names that stand for several hosts.
func Registries() []string { return slices.Sorted(maps.Keys(registries)) }

// expand replaces each registry by its hosts, which take the rest of its entry.
func expand(entries []Host) (hosts []Host) {
	for _, entry := range entries {
		if registries[entry.Name] == nil {
			hosts = append(hosts, entry)
		}
		for _, member := range registries[entry.Name] {
			host := entry
			host.Name = member.Name
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// EntryFor returns the entry that would allow a host: its registry, if it has one. Port 0 stands for 80 and 443.
// It is false for a host that no policy can list, and for a cloud's metadata service, which hands out the
// machine's credentials and so must never be suggested.
func EntryFor(host string, port int) (string, bool) {
	host, ok := NormalHost(host)
	if address, _ := netip.ParseAddr(host); address.IsLinkLocalUnicast() || host == "metadata.google.internal" || host == "fd00:ec2::254" {
		return "", false
	}
	if port != 0 && port != 80 && port != 443 {
		return Host{Name: host, Port: port}.String(), ok
	}
	for name, members := range registries {
		if slices.ContainsFunc(members, func(h Host) bool { return h.Name == host }) {
			return name, ok
		}
	}
	return host, ok
}

// AllowCommand is the command by which a person allows entries that came from EntryFor.
func AllowCommand(agent string, entries ...string) string {
	command := "airlock policy allow " + agent
	for _, entry := range entries {
		if strings.HasPrefix(entry, "-") && !strings.Contains(command, " -- ") {
			command += " --"
		}
		if strings.HasPrefix(entry, "[") {
			entry = `"` + entry + `"`
		}
		command += " " + entry
	}
	return command
}

// Lists reports whether an entry of either list covers the host's port. A port of 0 is any.
func (n Network) Lists(host string, port int) bool {
	return slices.ContainsFunc(slices.Concat(n.Allow, n.Ask), func(h Host) bool {
		wild, isWild := strings.CutPrefix(h.Name, "*")
		named := h.Name == host || isWild && strings.HasSuffix(host, wild)
		return named && (port == 0 || h.Port == port || h.Port == 0 && (port == 80 || port == 443))
	})
}
