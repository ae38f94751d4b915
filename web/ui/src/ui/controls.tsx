import { useId, type ComponentProps, type ReactNode } from "react";
import { Icon, type IconName } from "./Icon";

interface ButtonProps extends ComponentProps<"button"> {
  kind?: "primary" | "danger" | "quiet";
  small?: boolean;
  icon?: IconName;
  /** Accepts every click of a double click. By default the second is ignored, even if it hits a new button. */
  repeatable?: boolean;
}

export function Button({ kind, small, icon, repeatable, className, children, onClick, ...rest }: ButtonProps) {
  return (
    <button
      type="button"
      className={["button", kind, small && "small", className].filter(Boolean).join(" ")}
      title={children ? undefined : rest["aria-label"]}
      onClick={(event) => (event.detail > 1 && !repeatable ? event.preventDefault() : onClick?.(event))}
      {...rest}
    >
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

interface LabelProps {
  label: string;
  hint?: ReactNode;
  error?: string;
  wide?: boolean;
}

interface ControlAttributes {
  id: string;
  "aria-describedby"?: string;
  "aria-invalid": boolean;
}

function Field({
  label,
  hint,
  error,
  wide,
  children,
}: LabelProps & { children: (control: ControlAttributes) => ReactNode }) {
  const id = useId();
  const note = error ?? hint;
  return (
    <div className={wide ? "field wide" : "field"}>
      <label htmlFor={id}>{label}</label>
      {children({ id, "aria-describedby": note ? `${id}-note` : undefined, "aria-invalid": Boolean(error) })}
      {note && (
        <small id={`${id}-note`} className={error && "bad"}>
          {note}
        </small>
      )}
    </div>
  );
}

interface ValueProps {
  value: string;
  onChange: (value: string) => void;
}

type TextProps = LabelProps &
  ValueProps &
  Pick<
    ComponentProps<"input">,
    "placeholder" | "required" | "type" | "inputMode" | "autoComplete" | "disabled" | "autoFocus" | "max"
  > & {
    mono?: boolean;
    /** More than one row makes it a text area. */
    rows?: number;
    suggestions?: string[];
  };

export function TextField({ label, hint, error, wide, mono, rows, suggestions, onChange, ...rest }: TextProps) {
  const inputProps = {
    className: mono ? "mono" : undefined,
    autoComplete: "off",
    autoCapitalize: "off",
    spellCheck: false,
    onChange: (event: { target: { value: string } }) => onChange(event.target.value),
    ...rest,
  };
  return (
    <Field {...{ label, hint, error, wide }}>
      {(control) =>
        rows ? (
          <textarea rows={rows} {...control} {...inputProps} />
        ) : (
          <>
            <input list={suggestions && `${control.id}-list`} {...control} {...inputProps} />
            {suggestions && (
              <datalist id={`${control.id}-list`}>
                {suggestions.map((value) => (
                  <option key={value} value={value} />
                ))}
              </datalist>
            )}
          </>
        )
      }
    </Field>
  );
}

export type Options<T extends string = string> = readonly (readonly [value: T, label: string])[];

/** If value is not in options it is appended, so that the control never changes it implicitly. */
export function Select({
  value,
  onChange,
  options,
  ...rest
}: ValueProps & { options: Options; "aria-label"?: string }) {
  const allOptions = options.some(([option]) => option === value) ? options : [...options, [value, value] as const];
  return (
    <select value={value} onChange={(event) => onChange(event.target.value)} {...rest}>
      {allOptions.map(([option, label]) => (
        <option key={option} value={option}>
          {label}
        </option>
      ))}
    </select>
  );
}

export function SelectField({
  value,
  onChange,
  options,
  ...labelProps
}: LabelProps & ValueProps & { options: Options }) {
  return <Field {...labelProps}>{(control) => <Select {...{ value, onChange, options }} {...control} />}</Field>;
}

interface SegmentsProps<T extends string> {
  label: string;
  value: string;
  options: Options<T>;
  onChange: (value: T) => void;
}

export function Segments<T extends string>({ label, value, options, onChange }: SegmentsProps<T>) {
  const name = useId();
  return (
    <div className="segments" role="radiogroup" aria-label={label}>
      {options.map(([option, text]) => (
        <label key={option}>
          <input type="radio" name={name} checked={option === value} onChange={() => onChange(option)} />
          {text}
        </label>
      ))}
    </div>
  );
}

export function Checkbox({
  label,
  checked,
  onChange,
}: {
  label: string;
  checked: boolean;
  onChange: (checked: boolean) => void;
}) {
  return (
    <label className="row">
      <input type="checkbox" checked={checked} onChange={(event) => onChange(event.target.checked)} />
      {label}
    </label>
  );
}

export function Search({ label, value, onChange }: ValueProps & { label: string }) {
  return (
    <input
      className="search"
      type="search"
      aria-label={label}
      aria-keyshortcuts="/"
      placeholder={label}
      value={value}
      onChange={(event) => onChange(event.target.value)}
      autoCapitalize="off"
      spellCheck={false}
    />
  );
}
