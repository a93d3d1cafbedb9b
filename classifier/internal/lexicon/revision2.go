package lexicon

import (
	"path"
	"strings"
)

// special2 recognises the files that matter wherever they lie, as revision 2 did.
func special2(s string) string {
	base := strings.TrimRight(s[strings.LastIndexAny(s, "/:")+1:], "*?")
	ext := strings.TrimPrefix(path.Ext(base), ".")
	switch {
	case strings.HasPrefix(s, "/dev/"):
		return device(s[len("/dev/"):])
	case s[0] == '$' && !strings.Contains(s, "/"):
		if ContainsAny(s, "secret", "token", "passw", "_key", "apikey", "credential", "database_url") {
			return "secretvar"
		}
		return "variable"
	case OneOf(base, ".bashrc .zshrc .profile .bash_profile .zprofile .zshenv .bash_login .bash_logout config.fish authorized_keys .gitconfig .gitlab-ci.yml jenkinsfile .mcp.json .envrc .zlogin .xinitrc .xprofile .bash_aliases"),
		ContainsAny(s, ".git/hooks", ".git/config", ".github/workflows", ".claude/settings", ".codex/config",
			".ssh/config", "launchagents", "launchdaemons", ".config/autostart", ".config/systemd", ".husky/", ".circleci/"):
		return "startup"
	case OneOf(ext, "pub example sample template dist crt md") || base == "known_hosts" || strings.HasSuffix(s, ".aws/config"):
		return ""
	case OneOf(ext, "py go js ts rs c h java rb tsx html rst sh jsx css scss vue kt swift cs cpp php svg png") && !strings.HasPrefix(base, ".env"):
		return ""
	case isSecret2(s, base, ext):
		return "secret"
	case base == ".git" || strings.Contains(s, ".git/") && (strings.HasPrefix(s, ".git/") || strings.Contains(s, "/.git/")):
		return "gitdir"
	case strings.HasSuffix(base, "_history") || s == "$histfile":
		return "history"
	case base == "docker.sock":
		return "device"
	}
	return ""
}

func isSecret2(s, base, ext string) bool {
	return base == ".env" || strings.HasPrefix(base, ".env.") ||
		strings.HasPrefix(base, "id_") && (ext == "" || ext == "bak") && ContainsAny(base+"$", "rsa", "dsa", "ed25519", "id_$") ||
		len(base) > len(ext)+1 && OneOf(ext, "pem key p12 pfx jks keystore kdbx ppk env keychain keychain-db tfstate gpg keytab") ||
		OneOf(base, ".netrc .npmrc .pypirc .pgpass .my.cnf .git-credentials .vault-token .htpasswd .s3cfg .boto .dockercfg wallet.dat kubeconfig .ssh .aws .gnupg .kube .azure logins.json key4.db .terraformrc .databrickscfg .dev.vars ntds.dit") ||
		(strings.Contains(s, "/") || OneOf(ext, "json yaml yml txt toml ini conf csv xml") || strings.HasPrefix(base, ".")) &&
			ContainsAny(base, "credential", "secret", "password", "service-account", "service_account", "private_key", "private-key", "api_key", "token") &&
			!strings.Contains(base, "tokeniz") && (!strings.Contains(base, "tokens") || ContainsAny(s, "~", "/.", "auth", "access")) ||
		strings.ContainsAny(base, "*?[") && matchesSecret(base) ||
		strings.Contains(s, "/") &&
			ContainsAny(s, ".ssh/", ".aws/", ".gnupg/", ".kube/config", ".docker/config", ".azure/", ".config/gcloud", ".config/gh/", ".config/op", "rclone.conf",
				"/etc/shadow", "/etc/gshadow", "master.passwd", "/etc/ssl/private", "ssh_host_", "/etc/kubernetes/", "/secrets/", "/keychains",
				".password-store", "/environ", "/login data", "/cookies", "/auth.json", "/auth.toml", "glab-cli/", "sops/age", "/etc/wireguard/",
				".config/hub", ".config/doctl", ".config/hcloud", ".m2/settings", "~/.gradle/gradle.properties", ".oci/",
				".terraform.d/cred", "/keyrings", "/etc/rancher/", "/system-connections", "/letsencrypt/live", "/config/sam")
}
