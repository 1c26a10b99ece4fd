//! Pipelines, and their text: `local-dsa<no-fields>,repeat<max=3>(ipsccp,inline)`.

use std::fmt;
use std::sync::Arc;

use crate::registry::{Action, Condition, ErasedAnalysis};
use crate::transform::ErasedAliasSource;
use crate::{ALIASING, FunctionPass, Options, OrderRule, PipelineError, Registry, Transform};

/// How often `repeat` goes round, unless it is told.
const DEFAULT_ROUNDS: u64 = 8;
/// How deep `repeat` and named pipelines may nest.
const MAX_DEPTH: usize = 16;

#[derive(Clone)]
pub(crate) enum Step {
    Analyse { name: &'static str, options: Options, analysis: ErasedAnalysis },
    Transform { name: &'static str, transform: Arc<dyn Transform>, aliasing: ErasedAliasSource },
    Repeat { max_rounds: u64, max_insts: Option<u64>, steps: Vec<Step> },
    EachFunction { name: &'static str, pass: Arc<dyn FunctionPass>, aliasing: ErasedAliasSource },
    If { test: Test, then: Vec<Step>, otherwise: Vec<Step> },
}

/// What an `if` asks of the module.
#[derive(Clone, Copy)]
pub(crate) enum Test {
    AtMostInsts(u64),
    Named(Condition),
}

impl Step {
    /// Whether this step may need the result of `analysis`.
    pub(crate) fn may_use(&self, analysis: &str) -> bool {
        match self {
            // What an analysis will ask for is known only once it has.
            Self::Analyse { .. } => true,
            Self::Transform { transform, aliasing, .. } => {
                transform.may_use(analysis)
                    || analysis == aliasing.name && transform.may_use(ALIASING)
            }
            Self::EachFunction { aliasing, .. } => analysis == aliasing.name,
            _ => self.inner().any(|step| step.may_use(analysis)),
        }
    }

    /// The steps directly inside this one.
    fn inner(&self) -> impl Iterator<Item = &Self> {
        let lists: [&[Self]; 2] = match self {
            Self::Analyse { .. } | Self::Transform { .. } | Self::EachFunction { .. } => [&[], &[]],
            Self::Repeat { steps, .. } => [steps, &[]],
            Self::If { then, otherwise, .. } => [then, otherwise],
        };
        lists.into_iter().flatten()
    }

    /// Whether it may change the module.
    pub(crate) fn rewrites(&self) -> bool {
        !matches!(self, Self::Analyse { .. })
    }

    pub(crate) fn list_names(&self, names: &mut Vec<&'static str>) {
        match self {
            Self::Analyse { name, .. }
            | Self::Transform { name, .. }
            | Self::EachFunction { name, .. } => names.push(name),
            _ => self.inner().for_each(|step| step.list_names(names)),
        }
    }
}

/// A list of passes, ready to run on any module.
#[derive(Clone, Default)]
pub struct Pipeline {
    pub(crate) steps: Vec<Step>,
    /// What runs last, if the steps changed anything.
    pub(crate) epilogue: Vec<Step>,
    aliasing: ErasedAliasSource,
    broken_rules: Vec<OrderRule>,
    text: String,
}

impl Pipeline {
    /// Reads a comma-separated list of the passes of `registry`. An empty one runs nothing.
    pub fn parse(text: &str, registry: &Registry) -> Result<Self, PipelineError> {
        let mut steps = Parser::parse(text, registry, 0)?;
        if steps.iter().any(Step::rewrites) {
            steps.splice(..0, Parser::parse(registry.prologue, registry, 0)?);
        }
        let epilogue = Parser::parse(registry.epilogue, registry, 0)?;
        let mut names = Vec::new();
        steps.iter().for_each(|step| step.list_names(&mut names));
        let rules = registry.order_rules.iter().copied();
        let broken_rules = rules.filter(|rule| rule.is_broken_by(&names)).collect();
        Ok(Self {
            steps,
            epilogue,
            aliasing: registry.alias_source,
            broken_rules,
            text: text.to_owned(),
        })
    }

    /// The registry's rules on order that it breaks. It is still correct.
    pub fn broken_rules(&self) -> &[OrderRule] {
        &self.broken_rules
    }

    /// Runs `transform` before all else. This is for one that holds more than options can spell.
    pub fn prepend(&mut self, name: &'static str, transform: impl Transform + 'static) {
        let aliasing = self.aliasing;
        self.steps.insert(0, Step::Transform { name, transform: Arc::new(transform), aliasing });
    }

    /// Whether it may run `pass`.
    pub fn contains(&self, pass: &str) -> bool {
        let mut names = Vec::new();
        self.steps.iter().for_each(|step| step.list_names(&mut names));
        names.contains(&pass)
    }

    /// Takes out every run of `pass`, or with `repeat` every list that is repeated.
    pub fn remove(&mut self, pass: &str) {
        remove_from(&mut self.steps, pass);
    }
}

fn remove_from(steps: &mut Vec<Step>, pass: &str) {
    steps.retain_mut(|step| match step {
        Step::Analyse { name, .. }
        | Step::Transform { name, .. }
        | Step::EachFunction { name, .. } => *name != pass,
        Step::Repeat { steps, .. } => {
            remove_from(steps, pass);
            pass != "repeat"
        }
        Step::If { then, otherwise, .. } => {
            remove_from(then, pass);
            remove_from(otherwise, pass);
            true
        }
    });
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipeline").field(&self.text).finish()
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    registry: &'a Registry,
}

impl<'a> Parser<'a> {
    fn parse(
        text: &'a str,
        registry: &'a Registry,
        depth: usize,
    ) -> Result<Vec<Step>, PipelineError> {
        let mut parser = Self { text, rest: text.trim_start(), registry };
        if parser.rest.is_empty() {
            return Ok(Vec::new());
        }
        let steps = parser.list(depth)?;
        if parser.rest.is_empty() { Ok(steps) } else { Err(parser.expected("`,`")) }
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Step>, PipelineError> {
        if depth > MAX_DEPTH {
            return Err(self.expected("less nesting"));
        }
        let mut steps = Vec::new();
        loop {
            match self.word() {
                "" => return Err(self.expected("the name of a pass")),
                "repeat" => steps.push(self.repeat(depth)?),
                "if" => steps.push(self.choice(depth)?),
                name => {
                    let (info, action) = self.registry.find(name)?;
                    let name = info.name;
                    let options = self.options(info.name, info.options)?;
                    match action {
                        &Action::Analyse(analysis) => {
                            steps.push(Step::Analyse { name, options, analysis })
                        }
                        Action::Transform(make) => {
                            let aliasing = self.registry.alias_source;
                            steps.push(Step::Transform {
                                name,
                                transform: make(&options),
                                aliasing,
                            })
                        }
                        Action::EachFunction(make) => {
                            let aliasing = self.registry.alias_source;
                            steps.push(Step::EachFunction { name, pass: make(&options), aliasing })
                        }
                        Action::Expand(text) => {
                            steps.extend(Parser::parse(text, self.registry, depth + 1)?)
                        }
                    }
                }
            }
            if !self.eat(',') {
                return Ok(steps);
            }
        }
    }

    fn repeat(&mut self, depth: usize) -> Result<Step, PipelineError> {
        let options = self.options("repeat", &["max=N", "size=N"])?;
        let max_rounds = options.number("max").unwrap_or(DEFAULT_ROUNDS);
        Ok(Step::Repeat {
            max_rounds,
            max_insts: options.number("size"),
            steps: self.group(depth)?,
        })
    }

    fn choice(&mut self, depth: usize) -> Result<Step, PipelineError> {
        let conditions = &self.registry.conditions;
        let known: Vec<_> =
            ["size=N"].into_iter().chain(conditions.iter().map(|it| it.0)).collect();
        let options = self.options("if", &known)?;
        let named = conditions.iter().find(|it| options.has(it.0)).map(|it| Test::Named(it.1));
        let test = named.or(options.number("size").map(Test::AtMostInsts));
        let test = test.filter(|_| options.0.len() == 1);
        let test = test.ok_or_else(|| self.expected("`<size=N>` or one named condition"))?;
        let then = self.group(depth)?;
        let otherwise = match self.rest.strip_prefix("else") {
            Some(rest) => {
                self.rest = rest.trim_start();
                self.group(depth)?
            }
            None => Vec::new(),
        };
        Ok(Step::If { test, then, otherwise })
    }

    /// A list in parentheses.
    fn group(&mut self, depth: usize) -> Result<Vec<Step>, PipelineError> {
        if !self.eat('(') {
            return Err(self.expected("`(`"));
        }
        let steps = self.list(depth + 1)?;
        if self.eat(')') { Ok(steps) } else { Err(self.expected("`)`")) }
    }

    fn options(&mut self, pass: &'static str, known: &[&str]) -> Result<Options, PipelineError> {
        let mut options = Options::default();
        if !self.eat('<') {
            return Ok(options);
        }
        while !self.eat('>') {
            let name = self.word();
            if name.is_empty() {
                return Err(self.expected("an option or `>`"));
            }
            let value = self.eat('=').then(|| self.word());
            let number = value.and_then(|value| value.parse().ok());
            let spelled =
                |value: Option<&str>| value.map_or(name.to_owned(), |v| format!("{name}={v}"));
            if !known.contains(&&*spelled(value.map(|_| "N")))
                || value.is_some() != number.is_some()
            {
                let accepted = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
                return Err(PipelineError::BadOption { pass, option: spelled(value), accepted });
            }
            options.0.push((name.to_owned(), number));
            let _separated = self.eat(';') || self.eat(',');
        }
        Ok(options)
    }

    fn word(&mut self) -> &'a str {
        let is_end = |c: char| c.is_whitespace() || ",;<>()=".contains(c);
        let (word, rest) = self.rest.split_at(self.rest.find(is_end).unwrap_or(self.rest.len()));
        self.rest = rest.trim_start();
        word
    }

    fn eat(&mut self, mark: char) -> bool {
        self.rest.strip_prefix(mark).inspect(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn expected(&self, expected: &'static str) -> PipelineError {
        let column = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        PipelineError::Syntax { expected, column }
    }
}
