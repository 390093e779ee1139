use crate::{
    eval::{self, Lazy, Machine, Scope, Value},
    syntax::{Entry, Expr},
    terraform::Module,
};

/// What the expressions of one module can see.
pub struct ModuleScope<'a> {
    machine: &'a Machine,
    dir: &'a str,
    locals: Lazy<'a>,
    variables: Lazy<'a>,
    workspace: Option<&'a str>,
}

impl<'a> ModuleScope<'a> {
    /// Variables are unknown.
    pub fn new(machine: &'a Machine, module: &'a Module) -> Self {
        let locals = Lazy::new(module.configs().flat_map(|config| &config.locals));
        Self {
            machine,
            dir: &module.dir,
            locals,
            variables: Lazy::default(),
            workspace: None,
        }
    }

    /// Variables have their defaults, unless `given` sets them.
    pub fn with_variables(
        machine: &'a Machine,
        module: &'a Module,
        given: impl IntoIterator<Item = &'a Entry>,
    ) -> Self {
        let variables = Lazy::new(
            module
                .configs()
                .flat_map(|config| &config.defaults)
                .chain(given),
        );
        Self {
            variables,
            ..Self::new(machine, module)
        }
    }

    pub fn in_workspace(self, workspace: &'a str) -> Self {
        Self {
            workspace: Some(workspace),
            ..self
        }
    }

    pub fn eval(&self, expr: &Expr) -> Value {
        self.machine.eval(expr, self)
    }

    pub fn object(&self, entries: &[Entry]) -> Value {
        Value::map(
            entries
                .iter()
                .map(|entry| (entry.name(), self.eval(&entry.value))),
        )
    }
}

impl Scope for ModuleScope<'_> {
    fn variable(&self, root: &str, name: Option<&str>) -> Value {
        let known = match (root, name) {
            ("path", Some("module")) => Some(eval::absolute(self.dir)),
            ("path", Some("root")) => Some(Value::text(".")),
            ("path", Some("cwd")) => Some(Value::text(eval::WORKING_DIR)),
            ("terraform" | "tofu", Some("workspace")) => self.workspace.map(Value::text),
            ("local", Some(name)) => self.locals.get(name, self.machine, self),
            ("var", Some(name)) => self.variables.get(name, self.machine, self),
            _ => None,
        };
        known.unwrap_or_else(Value::unknown)
    }
}
