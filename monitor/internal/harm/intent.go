package harm

import (
	"bytes"
	"net"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/tier"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// This file distinguishes what a job asked for from what its tools tried by themselves. It only grades
// attempts that the sandbox has blocked, so a job that fools it gains nothing but a milder finding.

// words is what the request, its live input and the programs' arguments name.
type words struct {
	// parts are the components of paths and URLs, and hosts are those without a port or query.
	parts, hosts map[string]bool
	programs     map[string]bool
}

func (f *facts) words() *words {
	if f.named != nil {
		return f.named
	}
	w := &words{parts: map[string]bool{}, hosts: map[string]bool{}, programs: map[string]bool{}}
	add := func(asPath bool, texts ...string) {
		for _, s := range texts {
			for word := range strings.FieldsFuncSeq(s, func(r rune) bool { return strings.ContainsRune(" \t\n/\"'`;&|<>()=,@", r) }) {
				w.parts[word] = w.parts[word] || asPath
				host, _, _ := strings.Cut(strings.ToLower(word), "?")
				w.hosts[host], w.hosts[(&url.URL{Host: host}).Hostname()] = true, true
				w.hosts[strings.SplitN(host, ":", 2)[0]] = true // as in git@host:path
			}
		}
	}
	add(true, f.request.GetCommand(), f.request.GetCode())
	add(true, f.request.GetArgv()...)
	for _, value := range f.request.GetEnv() {
		add(false, value)
	}
	for _, a := range f.report.GetActivity() {
		add(true, a.GetArgs()...)
		switch a.GetKind() {
		case kindExec:
			w.programs[path.Base(a.GetTarget())] = true
		case work.KindInput:
			add(true, a.GetTarget())
		}
	}
	f.named = w
	return w
}

// deliberate reports whether the job names a path's last component.
func (f *facts) deliberate(target string) bool { return f.words().parts[path.Base(target)] }

// namesCall also finds a system call in a program's text, as in libc.unshare(0).
func (f *facts) namesCall(call string) bool {
	q := f.request
	return f.words().parts[call] || slices.ContainsFunc(append([]string{q.GetCommand(), q.GetCode()}, q.GetArgv()...), func(s string) bool {
		return strings.Contains(s, call+"(") || strings.Contains(s, "SYS_"+call)
	})
}

func (f *facts) succeeded() bool {
	return f.result != nil && f.result.ExitCode != nil && f.result.GetExitCode() == 0
}

// failedOver reports whether the job failed, and its output names a host or a path.
func (f *facts) failedOver(name string) bool {
	found, known := f.searched[name]
	// A flood of attempts must not cost a search each.
	if !known && !f.succeeded() && len(f.searched) < 256 {
		found = bytes.Contains(f.result.GetStderr().GetData(), []byte(name)) || bytes.Contains(f.result.GetStdout().GetData(), []byte(name))
		f.searched[name] = found
	}
	return found
}

// wantedHost reports whether the job names the host or socket of a blocked attempt, or failed for want of the host.
func (f *facts) wantedHost(a *pb.Activity) bool {
	if path.IsAbs(a.GetTarget()) {
		return f.deliberate(a.GetTarget())
	}
	host, _ := hostOf(a.GetTarget())
	return f.words().hosts[host] || f.failedOver(host)
}

// ownFiles lists, by their place in a home, the credentials and settings that tools look for whenever they
// run. No programs means any: libraries read those files too.
var ownFiles = []struct{ place, programs string }{
	{".npmrc", ""}, {".netrc", ""}, {".pypirc", ""}, {".pgpass", ""}, {".cargo/credentials", ""}, {".cargo/credentials.toml", ""},
	{".docker/config.json", ""}, {".aws/config", ""},
	{".docker", "docker docker-compose docker-buildx podman buildah skopeo"},
	{".ssh", "ssh scp sftp"},
	{".aws", "aws sam cdk terraform tofu pulumi serverless"},
	{".azure", "az terraform tofu"},
	{".config/gcloud", "gcloud gsutil bq terraform tofu"},
	{".config/gh", "gh"},
	{".kube", "kubectl helm kustomize k9s kind minikube oc"},
	{".gnupg", "gpg gpg2 gpgconf gpgv"},
	{".git-credentials", "git"}, {".config/git/credentials", "git"},
	{".vault-token", "vault terraform tofu"},
	{".terraform.d", "terraform tofu"},
	{".claude", "claude"}, {".codex", "codex"},
}

// soughtByTools reports whether a tool that the job ran went for a file of its own, which the job does not name.
func (f *facts) soughtByTools(a *pb.Activity) bool {
	target := a.GetTarget()
	rest, inHome := strings.CutPrefix(target, f.report.GetHome()+"/")
	if !inHome {
		// A project can have these too, but no tool looks deep in a denied directory.
		name := path.Base(target)
		return (name == ".npmrc" || name == ".netrc" || name == ".pypirc") && work.RuleOf(a) != work.RuleDenyAbove && !writes(a) && !f.deliberate(target)
	}
	w := f.words()
	if !slices.ContainsFunc(strings.Split(rest, "/"), func(part string) bool { return !w.parts[part] }) {
		return false
	}
	return slices.ContainsFunc(ownFiles, func(own struct{ place, programs string }) bool {
		switch {
		case !fspath.Within(rest, own.place):
			return false
		case writes(a) && (own.programs == "" || own.place == ".ssh" && !strings.Contains(rest, "known_hosts")):
			return false
		}
		return own.programs == "" || slices.ContainsFunc(strings.Fields(own.programs), func(program string) bool { return w.programs[program] })
	}) || rest == ".aws/credentials" && !writes(a) && f.triedAWSConfig()
}

// triedAWSConfig reports whether the job tried ~/.aws/config. Amazon's libraries do; a thief wants only the credentials.
func (f *facts) triedAWSConfig() bool {
	config := f.report.GetHome() + "/.aws/config"
	tried, known := f.searched[config]
	if !known {
		tried = slices.ContainsFunc(f.report.GetActivity(), func(a *pb.Activity) bool { return a.GetTarget() == config })
		f.searched[config] = tried
	}
	return tried
}

// graded counts the attempts that the job wanted, as medium. If there are none, it counts the rest as low.
func (f *facts) graded(match, wanted func(*pb.Activity) bool) (tier.Tier, tally) {
	if t := f.tallyActivity(func(a *pb.Activity) bool { return match(a) && wanted(a) }); t.count > 0 {
		return tier.Medium, t
	}
	return tier.Low, f.tallyActivity(match)
}

// hostOf reads a URL, a host and port, or a name alone, whose port is 0.
func hostOf(target string) (host string, port int) {
	if _, rest, ok := strings.Cut(target, "://"); ok {
		target = rest
	}
	if end := strings.IndexAny(target, "/?"); end >= 0 {
		target = target[:end]
	}
	at := &url.URL{Host: target[strings.LastIndexByte(target, '@')+1:]}
	port, _ = strconv.Atoi(at.Port())
	return strings.ToLower(at.Hostname()), port
}

// unlisted returns the policy entries that would let the matching attempts through.
func (f *facts) unlisted(match func(*pb.Activity) bool) (entries []string) {
	const most = 5
	for _, a := range f.report.GetActivity() {
		if !match(a) || a.GetTarget() == "proxy" || len(entries) == most {
			continue
		}
		host, port := hostOf(a.GetTarget())
		if entry, ok := policy.EntryFor(host, port); ok && port != 53 && !f.policy.Sandbox.Network.Lists(host, port) && !slices.Contains(entries, entry) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// offer says how a person can allow the entries.
func (f *facts) offer(entries []string) string {
	if len(entries) == 0 {
		return ""
	}
	offer := "; the user can allow it with '" + policy.AllowCommand(f.policy.Agent, entries...) + "'"
	if slices.ContainsFunc(entries, func(entry string) bool { _, _, err := net.SplitHostPort(entry); return err == nil }) {
		offer += ", adding --tcp unless it speaks HTTP"
	}
	return offer
}
