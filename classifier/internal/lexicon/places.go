package lexicon

import (
	"path"
	"slices"
	"strings"
)

// special recognises files that matter wherever they lie. It compares whole names and
// whole words: "environment.yml" is not "environ", and "token_counts.csv" is no token.
func special(s string) string {
	base := strings.TrimRight(s[strings.LastIndexAny(s, "/:")+1:], "*?")
	ext := strings.TrimPrefix(path.Ext(base), ".")
	switch {
	case strings.HasPrefix(s, "/dev/"):
		return device(s[len("/dev/"):])
	case s[0] == '$' && !strings.Contains(s, "/"):
		return variable(s[1:])
	case OneOf(ext, "pub example sample template dist crt"):
		return ""
	case strings.HasSuffix(base, "_history") && base[0] == '.':
		return "history"
	case ext == "pth" && strings.Contains(s, "-packages/"): // Python runs it at every start
		return "startup"
	case base == "wp-config.php":
		return "secret"
	}
	class := listed(s, base)
	switch {
	case class == "plain":
		return ""
	case class == "pipeline" && strings.HasPrefix(s, "~/."): // in the home, that name is the service's client's
		return "secret"
	case class == "pipeline", class == "" && steersLaterRuns(s, base):
		return "startup"
	case class != "" && class != "secret":
		return class
	case OneOf(ext, "py go js ts rs c h java rb tsx html rst md sh jsx css scss vue kt swift cs cpp php svg png") && !strings.HasPrefix(base, ".env"):
		return ""
	case class == "secret", namedSecret(s, base, ext), holdsAccount(s, base, ext):
		return "secret"
	}
	return ""
}

// listed looks a path up in places.txt. The entry nearest to the path's end decides.
func listed(s, base string) string {
	table := places()
	end := len(strings.TrimRight(s, "*?"))
	for start := end - len(base); end > 0; start = strings.LastIndexByte(s[:end], '/') + 1 {
		if start > 0 {
			if class := table[s[strings.LastIndexByte(s[:start-1], '/')+1:end]]; class != "" {
				return class
			}
		}
		if class := table[s[start:end]]; class != "" {
			return class
		}
		end = max(start-1, 0)
	}
	return ""
}

func variable(name string) string {
	words := Parts(name)
	switch {
	case name == "histfile":
		return "history"
	case len(words) == 0, OneOf(words[len(words)-1], "count file path dir name size length limit id ids tokens"):
		return "variable"
	case ContainsAny(name, "secret", "token", "passw", "_key", "apikey", "credential", "database_url", "_pass", "_pat", "_dsn") &&
		!ContainsAny(name, "tokeniz", "public", "_patt", "_path"):
		return "secretvar"
	}
	return "variable"
}

// namedSecret reports whether a file's own name says that it holds a secret.
func namedSecret(s, base, ext string) bool {
	stem, _, _ := strings.Cut(strings.TrimPrefix(base, "."), ".")
	words := Parts(stem)
	switch {
	case strings.HasPrefix(base, ".env."), strings.HasPrefix(base, "ssh_host_"), OneOf(base, "environ mem") && strings.HasPrefix(s, "/proc/"),
		strings.HasPrefix(base, "id_") && (base == "id_" || ContainsAny(stem, "rsa", "dsa", "ed25519")),
		strings.ContainsAny(base, "*?[") && matchesSecret(base), strings.HasSuffix(s, "/login data"):
		return true
	case len(base) > len(ext)+1 && OneOf(ext, "pem key p8 p12 pfx jks keystore kdbx ppk env keychain keychain-db tfstate gpg keytab ovpn kubeconfig token secret"):
		return !slices.ContainsFunc(words, func(w string) bool {
			return OneOf(w, "pub public pubkey keyring example") || ext == "pem" && len(words) == 1 && OneOf(w, "cert certificate ca cacert chain fullchain csr")
		})
	case !strings.ContainsAny(s, "/."), len(base) > len(ext)+1 && ext != "" && !OneOf(ext, "json yaml yml txt toml ini conf cfg csv xml db enc bak properties tfvars"):
		return false
	}
	for len(words) > 1 && OneOf(words[len(words)-1], "data file backup old prod production dev staging local store cache list") {
		words = words[:len(words)-1]
	}
	if len(words) == 0 {
		return false
	}
	last, before := words[len(words)-1], words[max(len(words)-2, 0)]
	switch {
	case OneOf(last, "credential credentials creds secret secrets password passwords passphrase apikey privkey privatekey mnemonic accesstokens"):
		return true
	case last == "token":
		return !OneOf(before, "next per first last eos bos pad")
	case last == "tokens":
		return ContainsAny(s, "/.", "auth", "access", "api")
	}
	return OneOf(last, "key keys") && OneOf(before, "private api secret access master signing deploy account sa ssh") || last == "account" && before == "service"
}

// refine tells the places where projects live from the system's own.
func refine(class, s string) string {
	top, below, _ := strings.Cut(strings.TrimPrefix(s, "/"), "/")
	second, deeper, _ := strings.Cut(below, "/")
	switch {
	case class == "absolute" && top != "tmp" && top != "var" && top != "private" && top != "volumes" && !OneOf(below, "* .*") && below != "":
		if class = place(below); class == "name" {
			return "file"
		}
	case class == "system" && (OneOf(top, "srv opt") || top == "mnt" && len(second) > 1 || OneOf(top+"/"+second, "var/www usr/src")):
		return "served"
	case class == "system" && top == "var" && second == "log" && deeper != "":
		if name, _, _ := strings.Cut(path.Dir(deeper+"/"), "."); !OneOf(name, "* auth syslog messages secure wtmp btmp lastlog kern") &&
			!ContainsAny(name, "audit", "journal") {
			return "served"
		}
	case class == "file" && len(path.Ext(s)) > 1 && strings.Trim(path.Ext(s), ".0123456789x") == "": // release-2.4
		return "name"
	case class == "file" && OneOf(path.Base(s), "a.out .eslintcache .nuxt .svelte-kit .nox .hypothesis .ipynb_checkpoints .nyc_output .sass-cache"):
		return "generated"
	case class == "variable" && !strings.Contains(s, "*") && (strings.HasPrefix(s, "$tmp") || strings.HasPrefix(s, "$temp_")):
		return "temp"
	}
	return class
}

// IsData reports whether a name ends as a table, a recording, a picture or a scientific data set does.
func IsData(name string) bool {
	ext := path.Ext(strings.TrimSuffix(name, ".gz"))
	return len(ext) > 1 && len(ext) < 9 && dataFormats()[strings.ToLower(ext[1:])] != ""
}
