package caller

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestChoose(t *testing.T) {
	environ := []string{
		"TZ=Asia/Tokyo", "LC_TIME=C", "VIRTUAL_ENV=/tmp/TestX1a2B3c4D5e6/001/venv", "GIT_EDITOR=true", "GOPROXY=https://proxy.example,direct",
		"EDITOR=vim", "LD_PRELOAD=x.so", "GITHUB_TOKEN=abc", "PIP_INDEX_URL=https://me:hunter2hunter2@pypi.example/simple", "MY_MODE=1",
		"npm_config_registry=https://npm.example/a8F3kQ9zX2mL7pR4tV6w/", "AIRLOCK_URL=nats://a:b@c", "HOME=/h", "BASH_FUNC_f%%=() { :; }", "LANG=\xff",
		"LC_API_TOKEN=abc",
	}
	const always = "GIT_EDITOR GOPROXY LC_TIME TZ VIRTUAL_ENV"
	for listed, more := range map[string]string{
		"": "", "MY_* GITHUB_TOKEN": "GITHUB_TOKEN MY_MODE",
		"*": "EDITOR GITHUB_TOKEN LC_API_TOKEN LD_PRELOAD MY_MODE PIP_INDEX_URL npm_config_registry",
	} {
		got := slices.Sorted(maps.Keys(Choose(environ, strings.Fields(listed))))
		if want := slices.Sorted(strings.FieldsSeq(always + " " + more)); !slices.Equal(got, want) {
			t.Errorf("with %q: %q, want %q", listed, got, want)
		}
	}
}
