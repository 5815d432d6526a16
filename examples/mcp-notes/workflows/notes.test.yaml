tests:
  - name: the secretary saves a note
    fire: secretary
    goal: The boiler is serviced in May.
    replies:
      secretary:
        - {tool: notes.save, arguments: {title: boiler, text: Serviced in May.}, result: Saved boiler., idempotent: true}
        - Noted.
    expect:
      unattended: true
      nodes:
        secretary: {conversation: {contains: Saved boiler.}}

  - name: the librarian may search, but not save
    fire: librarian
    goal: When is the boiler serviced?
    replies:
      librarian:
        - calls:
            - {tool: notes.search, arguments: {word: boiler}, result: "boiler: Serviced in May.", idempotent: true}
            - {tool: notes.save, arguments: {title: asked, text: boiler}}
        - In May.
    expect:
      nodes:
        librarian: {conversation: {contains: [Serviced in May., there is no tool `notes.save`]}}
