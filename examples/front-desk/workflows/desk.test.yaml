x-simple: &simple
  evidence_sources: 0
  independent_review: false
  separate_permissions: false
  side_effects: false
  conflicting_aims: false
  parallel_parts: false
  confidence: 0.9

tests:
  - name: a simple goal goes straight to the right worker
    fire: desk
    goal: Translate "sold out" into French.
    replies:
      dispatcher/profile: {json: *simple}
      translator: épuisé
    expect:
      output: épuisé
      nodes:
        dispatcher: {route: single}

  - name: a slow profiler is not waited for
    fire: desk
    goal: Translate "sold out" into French.
    replies:
      dispatcher/profile: {json: *simple, after: 1m}
      translator: épuisé
    expect: {output: épuisé, elapsed: 20s}
