package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/airlock/airlock/internal/text"
)

// Network lists the hosts that a job may reach. The zero value is "none".
type Network struct{ Allow, Ask []Host }

// None reports whether no host is listed.
func (n Network) None() bool { return len(n.Allow)+len(n.Ask) == 0 }

// Host is one entry of a network list.
type Host struct {
	// Name is in the form of NormalHost, or "*.suffix", or "*".
	Name string
	// Port is 0 where the entry gives none, which stands for 80 and 443.
	Port int
	// Methods are permitted besides reading. "*" is every method.
	Methods []string
	// Paths are globs. If there are any, the entry permits nothing elsewhere.
	Paths []string
	// TCP permits connections that the proxy does not look into.
	TCP        bool
	Credential *Credential
	// Price is what one request or connection costs.
	Price float64
}

// String writes the host and port as a policy does.
func (h Host) String() string {
	if h.Port == 0 {
		return h.Name
	}
	return net.JoinHostPort(h.Name, strconv.Itoa(h.Port))
}

var (
	hostShape    = text.Pattern(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)
	endsInNumber = text.Pattern(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// NormalHost returns the one spelling of a host: an address in its shortest
// form, or a name in lower case without a final dot. It refuses what resolvers
// disagree on, such as 0x7f.1, 2130706433 or an address with a zone.
func NormalHost(host string) (string, bool) {
	if address, err := netip.ParseAddr(host); err == nil {
		return address.Unmap().String(), address.Zone() == ""
	}
	// Some non-ASCII letters have an ASCII lower case, and must not pass for it.
	if len(host) > 254 || strings.ContainsFunc(host, func(r rune) bool { return r > '~' }) {
		return "", false
	}
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	return host, hostShape().MatchString(host) && !endsInNumber().MatchString(host)
}

func parseHost(entry string, into *Host) error {
	if registries[entry] != nil {
		into.Name = entry
		return nil
	} else if strings.HasPrefix(entry, "@") {
		return fmt.Errorf("there is no such registry; there are %s", strings.Join(Registries(), ", "))
	}
	if strings.ContainsAny(entry, "/@") {
		return errors.New(`write only host[:port], such as "example.com"; an object's paths and credential take the rest`)
	}
	name := entry
	if host, port, err := net.SplitHostPort(entry); err == nil {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return errors.New("the port must be from 1 to 65535")
		}
		name, into.Port = host, int(n)
	} else if strings.HasPrefix(entry, "[") && strings.HasSuffix(entry, "]") {
		name = entry[1 : len(entry)-1]
	}
	if name == "*" {
		into.Name = name
		return nil
	}
	suffix, wild := strings.CutPrefix(name, "*.")
	normal, ok := NormalHost(suffix)
	if _, err := netip.ParseAddr(normal); !ok || wild && err == nil {
		return errors.New(`want a host name in ASCII, an address, or a wildcard such as "*.example.com"`)
	}
	into.Name = normal
	if wild {
		into.Name = "*." + normal
	}
	return nil
}

var hostCodec = codec[Host]{
	schema: schema{"type": "string", "pattern": `^([A-Za-z0-9_.*:\[\]-]+|` + strings.Join(Registries(), "|") + `)$`},
	write:  func(from Host) any { return from.String() },
	read: func(v value, into *Host) *Error {
		if !v.is("!!str") {
			return v.want(`"host[:port]"`)
		}
		if err := parseHost(v.Value, into); err != nil {
			return v.fault("%s: %v", quote(v.Value), err)
		}
		return nil
	},
}

func networkCodec() codec[Network] {
	host := required(key("host", func(h *Host) *Host { return h }, hostCodec, "host[:port], *.suffix[:port], * or a registry such as @npm. Without a port: 80 and 443."))
	credential := key("credential", func(h *Host) **Credential { return &h.Credential }, credentialCodec(), "A secret that the proxy adds to each request.")
	price := key("price", func(h *Host) *float64 { return &h.Price }, money, "What one request or connection adds to the job's spend.")
	lists := object(nil,
		key("allow", func(n *Network) *[]Host { return &n.Allow }, list(entryCodec(host, credential, price,
			key("methods", func(h *Host) *[]string { return &h.Methods },
				list(matching("an HTTP method, UPGRADE or *", `^([A-Za-z][A-Za-z-]{0,31}|\*)$`)), "Methods permitted besides reading."),
			key("paths", func(h *Host) *[]string { return &h.Paths },
				list(matching("a URL path that starts with /, without a query", `^/[^?#\x00]*$`, validGlob)), "Globs of the only URL paths permitted."),
			key("tcp", func(h *Host) *bool { return &h.TCP }, boolean, "Permit plain TCP, which is not inspected. Default: false."),
		)), "Hosts that a job may read."),
		key("ask", func(n *Network) *[]Host { return &n.Ask }, list(entryCodec(host, credential, price)), "Hosts that a job reaches only after approval."),
	)
	none := oneOf("none")
	return codec[Network]{
		schema: schema{"anyOf": []schema{none.schema, lists.schema}},
		read: func(v value, into *Network) *Error {
			if v.Kind == yaml.MappingNode || v.blank() {
				fault := lists.read(v, into)
				into.Allow, into.Ask = expand(into.Allow), expand(into.Ask)
				return fault
			}
			if none.read(v, new(string)) != nil {
				return v.want(`"none", or an object such as {"allow": ["example.com"]}`)
			}
			return nil
		},
		write: func(from Network) any {
			if from.None() {
				return "none"
			}
			return lists.write(from)
		},
	}
}

// entryCodec reads a host alone, or an object that says more about it.
func entryCodec(fields ...field[Host]) codec[Host] {
	long := object(finishHost, fields...)
	return codec[Host]{
		schema: schema{"anyOf": []schema{hostCodec.schema, long.schema}},
		read: func(v value, into *Host) *Error {
			if v.Kind == yaml.MappingNode {
				return long.read(v, into)
			}
			return hostCodec.read(v, into)
		},
		write: func(h Host) any {
			if h.Methods == nil && h.Paths == nil && !h.TCP && h.Credential == nil && h.Price == 0 {
				return hostCodec.write(h)
			}
			return long.write(h)
		},
	}
}

func finishHost(v value, h *Host, given map[string]value) *Error {
	for i, method := range h.Methods {
		h.Methods[i] = strings.ToUpper(method)
		if h.Methods[i] == "TCP" || h.Methods[i] == "CONNECT" {
			return given["methods"].fault("%s is not a method to list; write tcp: true", h.Methods[i])
		}
	}
	paths, narrowed := given["paths"]
	switch {
	case narrowed && len(h.Paths) == 0:
		return paths.fault("an empty list would permit every path; list some, or remove the key")
	case registries[h.Name] != nil && (h.TCP || h.Credential != nil):
		return v.fault("%s stands for several hosts, so it cannot have tcp or a credential; name the host", h.Name)
	case h.TCP && h.Port == 0:
		return v.fault("tcp needs a port, as in %q", h.Name+":5432")
	case h.TCP && (h.Methods != nil || h.Paths != nil || h.Credential != nil):
		return v.fault("plain TCP is not inspected, so it cannot have methods, paths or a credential; remove them or tcp")
	case h.Credential != nil && h.Name == "*":
		return v.fault("a credential for * would go to any host; name the host")
	}
	return nil
}
