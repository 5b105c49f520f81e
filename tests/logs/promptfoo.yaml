# Writes promptfoo.json: promptfoo eval -c promptfoo.yaml --repeat 2 --no-cache -o promptfoo.json
# Stack traces, which name local paths, were then cut from its errors, and its indentation removed.
prompts:
  - {raw: 'Answer {{id}}', label: plain}
providers:
  - id: echo
    transform: "if (output.includes('q4')) throw new Error('No answer.');\nreturn output;"
defaultTest:
  assert:
    - type: llm-rubric
      value: Is it helpful?
      metric: helpful
      provider: {id: 'file://promptfoo_grader.js', label: strict, config: {name: strict}}
    - type: assert-set
      assert:
        - type: llm-rubric
          value: Is it helpful?
          metric: helpful
          provider: {id: 'file://promptfoo_grader.js', label: kind, config: {name: kind}}
        - {type: contains, value: q1}
tests:
  - vars: {id: q1}
  - vars: {id: q2}
  - vars: {id: q3}
  - vars: {id: q4}
