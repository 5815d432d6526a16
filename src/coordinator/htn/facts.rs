//! What templates see during a search: parameters, and a state that is changed in place. A change
//! is undone from a trail, so it costs the same however many facts there are.

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::{Enumerator, Object, ValueKind};
use std::sync::{Arc, Mutex, MutexGuard};

pub(super) type Bindings = Vec<(Arc<str>, Value)>;

#[derive(Debug)]
pub(super) struct Scope {
    pub parameters: Bindings,
    /// `goal`, `input`, `deps` and `state`.
    pub context: Arc<[(&'static str, Value)]>,
}

impl Scope {
    /// A method sees its caller's parameters too, unless it is passed others of the same name.
    pub fn with(self: &Arc<Self>, mut passed: Bindings) -> Arc<Scope> {
        if passed.is_empty() {
            return self.clone();
        }
        for inherited in &self.parameters {
            if passed.iter().all(|(name, _)| *name != inherited.0) {
                passed.push(inherited.clone());
            }
        }
        Arc::new(Scope { parameters: passed, context: self.context.clone() })
    }

    pub fn value(self: &Arc<Self>) -> Value {
        Value::from_dyn_object(self.clone())
    }
}

impl Object for Scope {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        let parameters = self.parameters.iter().map(|(name, value)| (&**name, value));
        parameters
            .chain(self.context.iter().map(|(name, value)| (*name, value)))
            .find(|(name, _)| *name == key)
            .map(|(_, value)| value.clone())
    }
}

#[derive(Debug, Default)]
pub(super) struct Facts(Mutex<IndexMap<String, Value>>);

/// A fact as it was before a change. With no value, it was not there.
pub(super) struct Undo(Arc<Facts>, usize, Option<Value>);

impl Facts {
    pub fn of(map: &Value) -> Arc<Facts> {
        let keys = map.try_iter().into_iter().flatten().filter(|_| map.kind() == ValueKind::Map);
        Arc::new(Facts(Mutex::new(
            keys.filter_map(|key| Some((key.to_string(), map.get_item(&key).ok()?))).collect(),
        )))
    }

    fn all(&self) -> MutexGuard<'_, IndexMap<String, Value>> {
        self.0.lock().expect("no panic holds this lock")
    }

    pub fn set(self: &Arc<Self>, name: String, value: Value, trail: &mut Vec<Undo>) {
        let (at, before) = self.all().insert_full(name, value);
        trail.push(Undo(self.clone(), at, before));
    }

    /// The facts under `name`, which are made changeable on first use.
    pub fn below(self: &Arc<Self>, name: String, trail: &mut Vec<Undo>) -> Arc<Facts> {
        let present = self.all().get(&name).cloned().unwrap_or_default();
        present.downcast_object().unwrap_or_else(|| {
            let facts = Facts::of(&present);
            self.set(name, Value::from_dyn_object(facts.clone()), trail);
            facts
        })
    }
}

impl Undo {
    /// Only in the reverse order of the changes.
    pub fn apply(self) {
        match self.2 {
            Some(before) => self.0.all()[self.1] = before,
            None => drop(self.0.all().pop()),
        }
    }
}

impl Object for Facts {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        key.as_str().map_or_else(
            || self.get_value_by_str(&key.to_string()),
            |name| self.get_value_by_str(name),
        )
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        self.all().get(key).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.all().keys().map(|name| Value::from(name.as_str())).collect())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.all().len())
    }
}

/// A copy that later changes to the state do not reach.
pub(super) fn frozen(value: Value) -> Value {
    let items = || value.try_iter().into_iter().flatten();
    match value.kind() {
        ValueKind::Map => Value::from_pairs(
            items().map(|key| (key.clone(), frozen(value.get_item(&key).unwrap_or_default()))),
        ),
        ValueKind::Seq | ValueKind::Iterable => items().map(frozen).collect::<Vec<_>>().into(),
        _ => value,
    }
}
