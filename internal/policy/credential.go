package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/airlock/airlock/internal/text"
)

// Credential says where the worker finds a secret and how the proxy sends it.
type Credential struct {
	// Exactly one of Env and File is set. File may start with ~.
	Env, File string
	Header    string
	// Scheme goes before the secret, with a space. It may be empty.
	Scheme string
	// Username makes the secret the password of HTTP Basic authentication.
	Username string
}

// Load returns the secret, without surrounding white space. Its errors never hold it.
func (c *Credential) Load(home string) (string, error) {
	secret, source := os.Getenv(c.Env), "the variable "+c.Env
	if c.File != "" {
		source = "the file " + c.File
		path, err := filepath.EvalSymlinks(ExpandHome(home, c.File))
		data, ok := readSmall(path, maxSecret+1)
		if err != nil || !ok {
			return "", fmt.Errorf("%s cannot be read", source)
		}
		if len(data) > maxSecret { // checked before decoding, which can shorten a file that was cut
			return "", fmt.Errorf("%s must hold one line of less than 16 KB", source)
		}
		if data, err = text.Decode(data); err != nil {
			return "", fmt.Errorf("%s: %w", source, err)
		}
		secret = string(data)
	}
	switch secret = strings.TrimSpace(secret); {
	case secret == "":
		return "", fmt.Errorf("%s is empty or not set", source)
	case len(secret) >= maxSecret-8 || strings.ContainsFunc(secret, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return "", fmt.Errorf("%s must hold one line of less than 16 KB", source)
	}
	return secret, nil
}

const maxSecret = 16 << 10

func credentialCodec() codec[*Credential] {
	const token = `^[A-Za-z0-9_-]{1,64}$`
	// A user may have written the secret in place of its variable's name, so no message quotes the value.
	const advice = `want {"env": "NAME"} or {"file": "/path"}: a policy names a secret and never holds it`
	discreet := func(c codec[string]) codec[string] {
		read := c.read
		c.read = func(v value, into *string) *Error {
			if read(v, into) != nil {
				return v.fault(advice)
			}
			return nil
		}
		return c
	}
	fields := object(
		func(v value, c *Credential, _ map[string]value) *Error {
			switch {
			case (c.Env == "") == (c.File == ""):
				return v.fault(advice)
			case c.Username != "" && c.Scheme != "":
				return v.fault("a username means the scheme Basic; remove scheme")
			case c.Header == "":
				c.Header = "Authorization"
			}
			if strings.EqualFold(c.Header, "Authorization") && c.Scheme == "" && c.Username == "" {
				c.Scheme = "Bearer"
			}
			return nil
		},
		key("env", func(c *Credential) *string { return &c.Env }, discreet(matching("", `^[A-Za-z_][A-Za-z0-9_]*$`)),
			"The variable of the worker's environment that holds the secret."),
		key("file", func(c *Credential) *string { return &c.File }, discreet(absolutePath), "The file on the worker that holds the secret."),
		key("header", func(c *Credential) *string { return &c.Header }, matching("a header's name", token), "Default: Authorization."),
		key("scheme", func(c *Credential) *string { return &c.Scheme }, matching("one word, such as Bearer", token),
			"The word before the secret. Default: Bearer for Authorization, else none."),
		key("username", func(c *Credential) *string { return &c.Username },
			matching("a user name without a colon", `^[^:\x00-\x1f]+$`), "Send the secret as this user's password, as git hosts want it."),
	)
	fields.schema["type"] = "object"
	fields.schema["oneOf"] = []schema{{"required": []string{"env"}}, {"required": []string{"file"}}}
	c := fields
	c.read = func(v value, into *Credential) *Error {
		if v.Kind != yaml.MappingNode {
			return v.fault(advice)
		}
		return fields.read(v, into)
	}
	return optional(c)
}
