// A mock judge for promptfoo.yaml. The strict one cannot make up its mind about q2.
module.exports = class {
  constructor(options) { this.name = options.config.name; }
  id() { return this.name; }
  async callApi(prompt) {
    if (this.name === 'strict' && prompt.includes('q2')) return { output: 'No idea.' };
    const score = prompt.includes('q1') ? 0.9 : this.name === 'strict' ? 0.2 : 0.6;
    return { output: JSON.stringify({ pass: score > 0.5, score, reason: 'Mock.' }) };
  }
};
