import { spawn } from "node:child_process"

const guarded = /^(bash|read|write|edit|multiedit|patch|apply_patch|grep|glob|list)$/

// ask gives the hook a call, in the form that Claude Code has. Any failure stops the tool.
async function ask(call) {
  const child = spawn(hook[0], hook.slice(1))
  const out = [], err = []
  child.stdout.on("data", (data) => out.push(data))
  child.stderr.on("data", (data) => err.push(data))
  child.stdin.on("error", () => {}).end(JSON.stringify(call))
  const code = await new Promise((resolve, reject) => child.on("close", resolve).on("error", reject))
  if (code !== 0) throw new Error(Buffer.concat(err).toString() || "Airlock's hook failed; ask the user to run 'airlock doctor'")
  const answer = JSON.parse(Buffer.concat(out).toString() || "{}")
  const refusal = answer.reason ?? answer.hookSpecificOutput?.permissionDecisionReason
  if (refusal) throw new Error(refusal)
  return answer.hookSpecificOutput ?? {}
}

export const Airlock = async ({ directory }) => {
  // A subagent works in the session of the agent that started it.
  const parents = new Map(), turns = new Map()
  const top = (id) => (parents.has(id) ? top(parents.get(id)) : id)
  const call = (event, { tool, sessionID, callID }, args, output) => ({
    hook_event_name: event, session_id: top(sessionID), turn_id: turns.get(top(sessionID)), cwd: directory,
    tool_name: tool, tool_use_id: callID, tool_input: args, tool_response: output,
  })
  return {
    config: async (config) => { config.shell = shell },
    event: async ({ event }) => {
      const info = event.properties?.info
      if (event.type === "session.created" && info?.parentID) parents.set(info.id, info.parentID)
    },
    "chat.message": async ({ sessionID }, { message }) => { turns.set(sessionID, message.id) },
    "shell.env": async ({ sessionID }, { env }) => { env.AIRLOCK_OPENCODE_SESSION = top(sessionID) ?? "" },
    "tool.execute.before": async (input, { args }) => {
      if (guarded.test(input.tool)) await ask(call("PreToolUse", input, args))
    },
    "tool.execute.after": async (input, result) => {
      if (!/write|edit|patch|grep/.test(input.tool) || !guarded.test(input.tool)) return
      const { updatedToolOutput } = await ask(call("PostToolUse", input, input.args, result.output))
      if (updatedToolOutput) result.output = updatedToolOutput
    },
    dispose: async () => {
      await Promise.allSettled([...turns.keys()].map((id) => ask({ hook_event_name: "SessionEnd", session_id: id })))
    },
  }
}
