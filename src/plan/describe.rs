//! A plan as text, and as a Mermaid diagram.

use std::fmt;

use super::Plan;
use super::graph::{Role, Step};

impl Step {
    fn label(&self) -> String {
        match self.role {
            Role::Spout => format!("spout {} ({})", self.name, self.detail),
            Role::Store => format!("sum_by_key into {} ({})", self.name, self.detail),
            Role::Beam => format!("write to {} ({})", self.name, self.detail),
            Role::View => format!("view {} ({})", self.name, self.detail),
            Role::Table => format!("table {}", self.name),
            Role::Service => format!("service {}", self.name),
            Role::Operator if self.detail.is_empty() => self.name.clone(),
            Role::Operator => format!("{} ({})", self.name, self.detail),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = vec![false; self.steps.len()];
        let mut roots = (0..self.steps.len()).filter(|&index| self.steps[index].inputs.is_empty());
        roots.try_for_each(|root| self.draw(f, root, ("", ""), &mut shown))
    }
}

impl Plan {
    /// The graph as a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        let mut chart = String::from("flowchart LR\n");
        for (index, step) in self.steps.iter().enumerate() {
            let (open, close) = match step.role {
                Role::Spout | Role::Table | Role::Service => ("([", "])"),
                Role::Store | Role::View => ("[(", ")]"),
                Role::Beam => ("[[", "]]"),
                Role::Operator => ("[", "]"),
            };
            chart += &format!("    n{index}{open}\"{}\"{close}\n", escape(&step.label()));
        }
        for (from, to) in self.edges() {
            chart += &format!("    n{from} --> n{to}\n");
        }
        chart
    }

    fn edges(&self) -> impl Iterator<Item = (usize, usize)> {
        self.steps.iter().enumerate().flat_map(|(to, step)| step.inputs.iter().map(move |from| (*from, to)))
    }

    /// Draws a step after `branch`, and what follows it after `indent`.
    fn draw(
        &self,
        f: &mut fmt::Formatter<'_>,
        index: usize,
        (branch, indent): (&str, &str),
        shown: &mut [bool],
    ) -> fmt::Result {
        let step = &self.steps[index];
        if std::mem::replace(&mut shown[index], true) {
            return writeln!(f, "{branch}{}, as above", step.label());
        }
        writeln!(f, "{branch}{}  {}:{}", step.label(), step.line.file(), step.line.line())?;
        let mut next = self.edges().filter(|(from, _)| *from == index).peekable();
        while let Some((_, to)) = next.next() {
            let (branch, below) = if next.peek().is_some() { ("├─ ", "│  ") } else { ("└─ ", "   ") };
            self.draw(f, to, (&format!("{indent}{branch}"), &format!("{indent}{below}")), shown)?;
        }
        Ok(())
    }
}

/// Mermaid reads HTML and Markdown even within quotes, so all but plain text becomes an entity code.
fn escape(label: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || " ,.-_/()".contains(letter);
    label.chars().map(|letter| if is_plain(letter) { letter.into() } else { format!("#{};", letter as u32) }).collect()
}
