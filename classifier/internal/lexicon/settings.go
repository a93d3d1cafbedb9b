package lexicon

import (
	"cmp"
	"path"
	"strings"
)

// toolSettings splits a path among the settings in the user's home into the tool's
// name and the path from there on. The name is "" for any other path.
func toolSettings(s string) (tool, rest string) {
	rest, hidden := strings.CutPrefix(s, "~/.")
	for _, shared := range [...]string{"~/.config/", "~/.local/share/", "~/library/application support/", "~/library/preferences/", "$xdg_config_home/"} {
		if below, ok := strings.CutPrefix(s, shared); ok {
			rest, hidden = strings.TrimPrefix(below, "."), true
		}
	}
	if !hidden || strings.Count(rest, "/") > 2 {
		return "", ""
	}
	tool, _, _ = strings.Cut(rest, "/")
	tool, _, _ = strings.Cut(tool, ".")
	return tool, rest
}

// holdsAccount reports whether a path is the settings of a tool in the user's home. Tools
// that reach a service keep their tokens there, and an unfamiliar tool is taken for one.
func holdsAccount(s, base, ext string) bool {
	tool, rest := toolSettings(s)
	if tool == "" {
		return false
	}
	stripped := strings.TrimRight(strings.TrimSuffix(strings.TrimSuffix(tool, "rc"), "cli"), "-_0123456789")
	family := cmp.Or(Revision3.Family(tool), Revision3.Family(stripped))
	if OneOf(family, "cloud forge pay mail vault tunnel transfer backup") {
		return !OneOf(ext, "log lock") && !strings.Contains(rest, "/bin")
	}
	mayHaveAccount := places()["~"+tool] == "" && places()["~"+stripped] == ""
	unfamiliar := family == "" && mayHaveAccount
	structured := OneOf(ext, "json yaml yml toml ini cfg db sqlite") && !ContainsAny(rest, "cache", "theme", "version", "package", "keybind", "keymap", "models/")
	if !strings.Contains(rest, "/") {
		return unfamiliar && (structured || strings.HasSuffix(rest, "rc"))
	}
	stem := strings.TrimSuffix(strings.TrimPrefix(base, "."), "."+ext)
	switch {
	case OneOf(stem, "auth oauth session state identity login account accounts hosts key keys connections cookies"),
		unfamiliar && structured:
		return true
	case unfamiliar, mayHaveAccount && OneOf(family, "database dbadmin infrastructure kubernetes agent"):
		return stem == tool || OneOf(stem, "config configs cli profiles configuration")
	}
	return false
}

// steersLaterRuns reports whether a path that no list names decides what runs later: the hooks or
// settings in a tool's hidden directory, or a file on the user's PATH that is named as a basic program.
func steersLaterRuns(s, base string) bool {
	dir := strings.TrimSuffix(s[:max(strings.LastIndexByte(s, '/'), 0)], "/hooks")
	if OneOf(dir, "~/bin ~/.local/bin") {
		return base == "sudo" || OneOf(Revision3.Family(base), "git shell show inspect remove remote fetch copy move")
	}
	if owner := path.Base(dir); len(owner) < 3 || owner[0] != '.' {
		return false
	}
	return strings.HasPrefix(s[len(dir):], "/hooks") || OneOf(base, "settings.json settings.local.json permissions.json")
}
