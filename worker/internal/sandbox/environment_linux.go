package sandbox

// Environment returns the variables that a job gets when it is given none.
func Environment(home string) []string {
	env, _ := environment(home, nil) // only a given variable can be malformed
	return env
}
