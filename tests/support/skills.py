"""An agent with a folder for each skill. It logs each call, and nothing sees its requests."""

from dataclasses import dataclass

from tests.support.project import Project

SKILLS = ("pdf", "csv", "sql", "git")
WATCH = 'watch = ["AGENTS.md", "skills/{{tag}}/**"]'
CONFIG = """
[gate]
{gate}

[suites.main]
dataset = "cases.jsonl"
{settings}

[suites.main.target]
type = "command"
argv = ["sh", "agent.sh"]
"""
# The case `pdf-1` fails if its skill, the instructions or the world outside says `break pdf-1`, and
# so does every case with `break all`.
AGENT = """
read -r id
echo "$id" >> "$OUTSIDE/calls"
if grep -qxE "break ($id|all)" AGENTS.md "skills/${id%-*}/SKILL.md" "$OUTSIDE/drift"
then echo wrong
else echo right
fi
"""


@dataclass
class Skills(Project):
    def set_up(self, settings="", gate="", cases_a_skill=2, trials=2, watch=WATCH):
        """With the baseline on main, and now on a branch."""
        settings = f"{watch}\ncontrol = true\ntrials = {trials}\n{settings}"
        self.write("evalgate.toml", CONFIG.format(gate=gate, settings=settings))
        self.write("agent.sh", AGENT)
        self.write("AGENTS.md", "Be brief.\n")
        self.drift("")
        self.cases = {}
        for skill in SKILLS:
            self.write(f"skills/{skill}/SKILL.md", f"About {skill}.\n")
            for number in range(cases_a_skill):
                self.add_case(f"{skill}-{number}", skill, "smoke")
        self.commit("Add the suite")
        self.evalgate("baseline", expect=0)
        self.commit("Record the baseline")
        self.git("checkout", "--quiet", "-b", "change")
        return self

    def add_case(self, name, *tags):
        self.cases[name] = {"id": name, "input": name, "expected": "right", "tags": tags}
        self.write_cases(self.cases.values())

    def append(self, name, line="A harmless line."):
        before = self.read(name) if (self.root / name).exists() else ""
        self.write(name, f"{before}{line}\n")
        self.commit(f"Edit {name}")

    def drift(self, line):
        self.root.with_name("drift").write_text(f"{line}\n")

    def evalgate(self, *args, env=None, **how):
        self.root.with_name("calls").write_text("")
        return super().evalgate(*args, env={"OUTSIDE": str(self.root.parent), **(env or {})}, **how)

    @property
    def calls(self):
        """The case of each call that the last command made."""
        return self.root.with_name("calls").read_text().split()

    @property
    def skills_called(self):
        return {case.rpartition("-")[0] for case in self.calls}
