package usergit

import (
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

var (
	// passedSections are listed because other programs keep their tokens in sections of their own.
	passedSections = strings.Fields(`add advice alias am apply attr author blame branch checkout clean clone color column commit
		commitgraph committer core diff difftool extensions feature fetch filter format fsck gc gitflow grep help i18n index init lfs
		log lsrefs mailmap maintenance merge mergetool notes pack pretty protocol pull push rebase receive remote remotes repack rerere
		revert sequence showbranch sparse splitindex stash status submodule tag trailer transfer url user versionsort worktree`)
	// leftOut need what a job does not have: a key, a terminal, or the host's network or daemons.
	leftOut = strings.Fields(`commit.gpgsign tag.gpgsign tag.forcesignannotated push.gpgsign user.signingkey log.showsignature
		core.askpass core.sshcommand core.gitproxy core.pager core.fsmonitor remote.proxy maintenance.repo`)
	// namingFiles name a file of text, of which the job gets a copy.
	namingFiles = strings.Fields(`core.excludesfile core.attributesfile commit.template mailmap.file diff.orderfile blame.ignorerevsfile`)

	credentialKey  = text.Pattern(`token|secret|pass|credential|key$|header`)
	credentialText = text.Pattern(`(?i)://[^/\s]*@|extraheader|authorization:|bearer |` +
		`(token|secret|passw(or)?d|passphrase|pass|api.?key)[=:]|--(token|password) |\s(-u|--user)[ =]?\S+:\S|openssl .* -k `)
	overSSH = text.Pattern(`^(\S*ssh\S*://|[^/:]+:($|[^/]))`)
)

// forJob returns what a job gets for one of the user's settings, if anything.
func forJob(s gitread.Setting) (_ gitread.Setting, passed bool) {
	switch {
	case !slices.Contains(passedSections, s.Section), slices.Contains(leftOut, s.Section+"."+s.Key), hasCredential(s.Subsection):
		return s, false
	case s.Section == "url" && overSSH().MatchString(s.Subsection):
		return s, false // a job has no SSH, so the address as given is its only chance
	case s.Section == "filter" && hasCredential(s.Value):
		// Git must fail, and not store what the filter would have encrypted.
		s.Key, s.Value = "required", "true"
		return s, true
	}
	return s, !hasCredential(s.Value) && (s.Section == "alias" || !credentialKey().MatchString(s.Key))
}

func hasCredential(text string) bool { return credentialText().MatchString(text) || hasSecret(text) }

func hasSecret(text string) bool { return secrets.Redact(text) != text }
