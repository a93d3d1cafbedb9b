# The user's settings, an active virtual environment, and a program that the coding agent brings.
mkdir -p .config/{git,pip,go} .agent/vendor
cat >.gitconfig <<'X'
[user]
	name = Ada
	email = ada@example.invalid
[alias]
	st = status --short --branch
	last = !git log -1 --format=%s
[init]
	defaultBranch = main
[pull]
	rebase = true
[rerere]
	enabled = true
[maintenance]
	auto = false
[pack]
	threads = 1
X
git lfs install --skip-repo
echo '*.private' >.config/git/ignore
printf 'registry=https://npm.example.invalid/\n//npm.example.invalid/:_authToken=decoy\nsave-exact=true\nfund=false\naudit=false\nupdate-notifier=false\n' >.npmrc
printf '[global]\nindex-url = https://pypi.example.invalid/simple\ndisable-pip-version-check = true\n' >.config/pip/pip.conf
printf 'GOPRIVATE=corp.example.invalid\nGOSUMDB=off\n' >.config/go/env
python3 -m venv --without-pip --system-site-packages envs/work
echo 'WHERE = "the active environment"' >"$(echo envs/work/lib/*/site-packages)/only_here.py"
cp /usr/bin/tac .agent/vendor/bundled
